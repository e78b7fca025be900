"""The user's configuration of pip."""

from __future__ import annotations

import ast
import contextlib
import os
import sys
from pathlib import Path

from extinstall._util import process
from extinstall.environment.model import READ_ONLY, Environment
from extinstall.reporting.errors import UsageError

PIP_CONFIG_FIX = "Correct it. `pip config debug` shows each setting and its file."
_ALIASES = {"default-timeout": "timeout", "pypi-url": "index-url"}


def read_pip_settings(target: Environment) -> dict[str, str]:
    """As `pip install` would see them in the target."""
    found = {}
    lines = [line.partition("=") for line in _listing(target).splitlines()]
    for section in ("global.", "install.", ":env:."):
        for key, value in ((key[len(section) :], value) for key, _, value in lines if key.startswith(section)):
            with contextlib.suppress(ValueError, SyntaxError):
                if text := str(ast.literal_eval(value)):  # To pip, an empty value is none, and hides no other.
                    found[_ALIASES.get(key, key)] = text
    if "find-links" in found:
        found["find-links"] = " ".join(map(_as_url, found["find-links"].split()))
    if "://" not in found.get("proxy", "://"):
        found["proxy"] = f"http://{found['proxy']}"
    for key in found.keys() & {"cert", "client-cert"}:
        found[key] = os.path.abspath(os.path.expanduser(found[key]))
    return found


def _listing(target: Environment) -> str:
    """With no answer we would ask the default index, which may hold a stranger's package of a private name."""
    env = {**READ_ONLY, "PIP_QUIET": "0"}  # A quiet pip lists nothing.
    for python in (*([str(target.python)] if target.version_of("pip") else []), sys.executable):
        listed = process.run([python, "-m", "pip", "config", "list"], env=env, cwd=Path("/"), timeout=60)
        if listed.ok:
            return listed.stdout
        if "onfiguration file" in listed.stdout + listed.stderr:
            break
    raise UsageError("bad-usage", "pip's configuration cannot be read.", PIP_CONFIG_FIX, listed.tail())


def _as_url(link: str) -> str:
    """Other programs are run in other folders."""
    return link if ":" in link.partition("/")[0] else Path(os.path.abspath(os.path.expanduser(link))).as_uri()
