"""Tell, without running any of it, whether a source is an extension or an ordinary Python package."""

from __future__ import annotations

import contextlib
import os
import re
import shlex

from extinstall._util.files import text_or_empty
from extinstall.environment.distributions import wheel_info
from extinstall.environment.modules import libraries_of
from extinstall.model.binary import read_binary
from extinstall.model.recipe_lookup import all_recipes
from extinstall.reporting import Finding, suggest
from extinstall.source.file_kinds import is_compiled, is_source
from extinstall.source.model import Source

_SETUP_COMPILES = re.compile(r"\w*Extension|ext_modules|cffi_modules|rust_extensions|cmdclass|distclass|skbuild")
_CONFIG_COMPILES = re.compile(r"ext[-_]modules|build\.py|\[tool\.poetry\.build|\.hooks\b|pdm_build|pymsbuild")
#: These compile nothing unless a project's files tell them to.
_PLAIN_BACKENDS = ("setuptools", "flit", "hatchling", "poetry", "pdm", "uv_build")


def has_native_code(source: Source) -> bool:
    """Whether a wheel holds compiled code, or a source has code to compile and a build that would."""
    if not source.recipe.generic:
        return True
    names = [name for _, _, names in os.walk(source.tree) for name in names]
    if source.wheel:
        return any(map(is_compiled, names))
    project, words = source.project, source.project.setup.words
    config = text_or_empty(source.tree / "pyproject.toml") + text_or_empty(source.tree / "setup.cfg")
    has_own_backend = not project.backend.startswith(_PLAIN_BACKENDS)
    would_compile = has_own_backend or _CONFIG_COMPILES.search(config) or any(map(_SETUP_COMPILES.fullmatch, words))
    return bool(would_compile) and any(map(is_source, (*names, *words)))  # An empty submodule's are among the words.


def is_torch_extension(source: Source) -> bool:
    if not source.recipe.generic or source.wheel is None:
        return (source.project.uses_torch or not source.recipe.generic) and has_native_code(source)
    for module, path in libraries_of(wheel_info([source.tree])[0]).items():
        with contextlib.suppress(OSError, ValueError):
            if read_binary(module, path).uses_torch:
                return True
    return source.wheel.receipt is not None


def nothing_compiled(source: Source) -> Finding:
    """The error for a package of plain Python, with the pip command that installs it."""
    name, is_named = source.recipe.name, source.spec.location is None
    message = f"{name} has {'no compiled code in its wheel' if source.wheel else 'nothing to compile'}."
    near = suggest(name, all_recipes()) if is_named else ""
    command = shlex.join(["pip", "install", str(source.spec.requirement) if is_named else source.location.where])
    return Finding("python-only", message, f"{near}It needs no extinstall. Use: {command}")
