"""Gather what planning needs to know. The rest of this package only chooses."""

from __future__ import annotations

import os

from extinstall.plan.model import Facts
from extinstall.probe.machine import probe_machine
from extinstall.probe.target import Target
from extinstall.probe.toolkits import Parts, find_toolkits, toolkit_at, wheel_parts
from extinstall.request import Request
from extinstall.source.acquire import Source


def gather_facts(request: Request, source: Source, target: Target, installed_features: tuple[str, ...]) -> Facts:
    environ = {**os.environ, **request.env}
    toolkits, parts = [], Parts()
    if target.torch and target.torch.cuda and source.wheel is None:
        parts = wheel_parts(target)
        if request.cuda_home is None:
            toolkits = find_toolkits(target, environ)
        else:
            toolkits = list(filter(None, [toolkit_at(request.cuda_home, "--cuda-home")]))
    return Facts(target, probe_machine(target, environ), tuple(toolkits), parts, environ, installed_features)
