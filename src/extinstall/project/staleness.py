"""How an installed package differs from what is declared and pinned. It needs no network, cache or compiler."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Iterator

from extinstall.credentials import redact, redact_variable
from extinstall.events import Reporter
from extinstall.plan.archs import option_archs, were_built
from extinstall.plan.features import AUTO, due_features, is_feature_flag
from extinstall.probe.target import Target
from extinstall.project.lock import Pin
from extinstall.project.member import Member
from extinstall.receipt import Receipt, torch_record
from extinstall.recipe.model import feature_name
from extinstall.source.acquire import acquire
from extinstall.source.index import Index
from extinstall.storage import file_sha256


def differences(member: Member, pin: Pin, receipt: Receipt, target: Target, work: Path) -> list[str]:
    """Each is a reason for the pipeline to build it again."""
    found = [*_of_source(member, pin, receipt, target, work), *_of_contents(member, receipt, target)]
    return found if member.is_wheel else [*found, *_of_build(member, receipt, target)]


def _of_source(member: Member, pin: Pin, receipt: Receipt, target: Target, work: Path) -> Iterator[str]:
    built, location = (receipt.source.get("digest"), receipt.source.get("wheel")), member.wanted.location
    subdirectory = location.subdirectory if location else None
    if member.folder:
        index = Index(target, True, Reporter())
        source = acquire(member.wanted, member.folder, index, Path(tempfile.mkdtemp(dir=work)))
        subdirectory = source.location.subdirectory
        if source.digest not in built:
            yield f"it was not built from {member.folder.where} as that is now"
        elif member.request.editable and receipt.source.get("location") != source.to_json()["location"]:
            yield f"it was built from {receipt.source.get('location')}"
    elif pin.digest not in built:
        yield f"it was not built from the pinned source, {pin}"
    elif receipt.source.get("upstream_wheel"):
        yield "it is upstream's wheel, which the lock does not pin"
    elif member.archive and file_sha256(member.archive) != pin.sha256:
        yield f"{member.archive} is no longer the file that was pinned"
    if bool(receipt.source.get("editable")) != member.request.editable:
        yield "it is not editable" if member.request.editable else "it is editable, and is not declared so"
    if not member.is_wheel and receipt.source.get("subdirectory") != subdirectory:
        yield "it was built from another folder of its source"


def _of_contents(member: Member, receipt: Receipt, target: Target) -> Iterator[str]:
    request, recipe = member.request, member.recipe
    flags = [feature_name(flag) for flag in request.build_options if is_feature_flag(flag, recipe)]
    named = (*request.features, *flags)
    # A wheel has what it has, and must have what is asked for.
    known = due_features(replace(request, features=named), recipe, (), target) if named or not member.is_wheel else []
    due, have = {*known, *(set(named) - recipe.features.keys())} - {AUTO}, set(receipt.features) - {AUTO}
    if due - have:
        yield f"it lacks the features {', '.join(sorted(due - have))}"
    if have - due and not member.is_wheel:
        yield f"it has features that are not declared: {', '.join(sorted(have - due))}"
    if not set(request.expect) <= receipt.modules.keys():
        yield f"it was not built to hold {', '.join(name for name in request.expect if name not in receipt.modules)}"


def _of_build(member: Member, receipt: Receipt, target: Target) -> Iterator[str]:
    request = member.request
    if receipt.build_options != [redact(flag) for flag in request.build_options]:
        yield f"it was built with other build-options: {' '.join(receipt.build_options) or 'none'}"
    env = {name: redact_variable(name, value) for name, value in request.env.items()}
    if receipt.env != env:
        yield f"its env differs in {', '.join(sorted({name for name, _ in env.items() ^ receipt.env.items()}))}"
    was, now = receipt.torch or {}, target.torch
    if receipt.torch != torch_record(now):
        version = now.version if now else "none"
        other = "another build of it" if was.get("version") == version else version
        yield f"it was built with torch {was.get('version', 'absent')}, and the target has {other}"
    if request.stock and not receipt.stock:
        yield "it was not built with --stock"
    named = option_archs(request.arch or None)
    if receipt.archs and not were_built(named, receipt.archs):
        yield f"it was built for the archs {' '.join(receipt.archs)}"
