"""What a source tree says about itself, read without running it."""

from __future__ import annotations

import configparser
import os
import re
from dataclasses import dataclass, field
from email.message import Message
from email.parser import HeaderParser
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from extinstall._util import limits
from extinstall._util.files import text_or_empty
from extinstall._util.toml import read_toml
from extinstall.reporting import CannotBuild
from extinstall.source.setup_py import SetupPy, read_setup_py

_PACKAGING_FILES = ("setup.py", "setup.cfg", "pyproject.toml")
_HAS_SCRIPTS = re.compile(r"console_scripts|\[project\.(gui-)?scripts\]|^\s*scripts\s*=", re.M)
_FINDS_TORCH = re.compile(r"^[^#\n]*\bfind_package\s*\(\s*Torch\b", re.I | re.M)


@dataclass(frozen=True)
class Metadata:
    """A project's core metadata. A field is None if only the build backend can tell its value."""

    name: str | None = None
    version: str | None = None
    requires_python: str | None = None
    #: Requires-Dist lines, including those of the extras.
    requires: tuple[str, ...] | None = None
    extras: tuple[str, ...] | None = None

    @classmethod
    def parse(cls, message: Message) -> Metadata:
        return cls(
            project_name(str(message["Name"] or "")),
            message["Version"],
            message["Requires-Python"],
            tuple(message.get_all("Requires-Dist", ())),
            tuple(message.get_all("Provides-Extra", ())),
        )


@dataclass(frozen=True)
class Project:
    metadata: Metadata = field(default_factory=Metadata)
    setup: SetupPy = field(default_factory=SetupPy)
    has_pyproject: bool = False
    has_project_table: bool = False
    #: Its `project.license` is an SPDX expression (PEP 639), and not a table.
    has_license_expression: bool = False
    has_cuda_sources: bool = False
    #: Its CMakeLists.txt looks for torch.
    cmake_finds_torch: bool = False
    #: Its Python packages, two levels deep.
    packages: frozenset[str] = frozenset()
    build_requires: tuple[str, ...] = ()
    backend: str = "setuptools.build_meta:__legacy__"
    backend_path: tuple[str, ...] = ()
    #: Its files state every build requirement, so the backend need not be asked for more.
    states_build_requires: bool = False
    #: The project installs commands into the environment's bin folder.
    has_scripts: bool = False

    @property
    def uses_torch(self) -> bool:
        """Whether it builds against torch. CMake's search for it may be optional, so it must depend on torch too."""
        dependencies = [line for line in self.metadata.requires or () if "extra" not in line.partition(";")[2]]
        lines = [*self.build_requires, *(dependencies if self.cmake_finds_torch else ())]
        return "torch" in self.setup.imports or any(_requirement_name(line) == "torch" for line in lines)


def read_project(tree: Path, shown_as: str) -> Project:
    has_pyproject = (tree / "pyproject.toml").is_file()
    setup = read_setup_py(tree / "setup.py")
    for name in ("setup.cfg", "PKG-INFO"):
        limits.check_packaging_file(tree / name)
    try:
        document = read_toml(tree / "pyproject.toml") if has_pyproject else {}
        system = document.get("build-system", {})
        for key, kind in (("requires", list), ("backend-path", list), ("build-backend", str)):
            value = system.get(key, kind())
            if not isinstance(value, kind) or not all(isinstance(item, str) for item in value):
                raise TypeError(f"build-system.{key} must be a {'list of strings' if kind is list else 'string'}")
        backend = system.get("build-backend", Project.backend)
        return Project(
            metadata=_metadata(tree, document.get("project", {}), setup),
            setup=setup,
            has_pyproject=has_pyproject,
            has_project_table="project" in document,
            has_cuda_sources=_has_cuda_sources(tree, setup),
            has_license_expression=isinstance(document.get("project", {}).get("license"), str),
            cmake_finds_torch=bool(_FINDS_TORCH.search(text_or_empty(tree / "CMakeLists.txt"))),
            packages=packages_in(tree),
            build_requires=tuple(str(Requirement(line)) for line in system.get("requires", ())),
            backend=backend,
            backend_path=tuple(system.get("backend-path", ())),
            states_build_requires=_states_build_requires(backend, setup, text_or_empty(tree / "setup.cfg")),
            has_scripts=any(_HAS_SCRIPTS.search(text_or_empty(tree / name)) for name in _PACKAGING_FILES),
        )
    except (ValueError, TypeError, AttributeError, configparser.Error) as error:
        raise CannotBuild(
            "bad-source",
            f"The packaging files of {shown_as} are not valid.",
            "Correct its pyproject.toml or setup.cfg.",
            str(error).splitlines(),
        ) from error


def project_name(text: str) -> str | None:
    """Make a canonical project name of any text, as setuptools does. The result is safe in a file name too."""
    return canonicalize_name(re.sub(r"[^A-Za-z0-9.]+", "-", text)).strip("-") or None


def packages_in(tree: Path) -> frozenset[str]:
    """The packages in `tree`, two levels deep. A linked folder, often a dataset, is entered only if it is a package."""

    def is_package(folder: Path) -> bool:
        return os.path.isfile(folder / "__init__.py")

    outer = [path for path in tree.iterdir() if is_package(path) or (not path.is_symlink() and path.is_dir())]
    folders = [*outer, *(path for folder in outer for path in folder.iterdir())]
    return frozenset(".".join(path.relative_to(tree).parts) for path in folders if is_package(path))


def _has_cuda_sources(tree: Path, setup: SetupPy) -> bool:
    """Whether the tree holds a .cu file, or setup.py names one outside it, as the bindings of a C++ library do."""
    is_named = any(word.endswith(".cu") and os.path.isfile(tree / word) for word in setup.words)
    return is_named or any(name.endswith(".cu") for _, _, names in os.walk(tree) for name in names)


def _states_build_requires(backend: str, setup: SetupPy, setup_cfg: str) -> bool:
    """Whether setuptools' hook could add nothing to what the files say. Asking it would import torch once more."""
    if not backend.startswith("setuptools.") or setup.arguments is None or "setup_requires" in setup_cfg:
        return False
    is_literal = isinstance(setup.arguments.get("setup_requires", []), (list, tuple))
    return is_literal and "fetch_build_eggs" not in setup.words


def _metadata(tree: Path, table: dict[str, Any], setup: SetupPy) -> Metadata:
    config = configparser.ConfigParser(interpolation=None, strict=False)
    if (tree / "setup.cfg").is_file():
        config.read(tree / "setup.cfg", encoding="utf-8")
    pkg_info = Metadata.parse(HeaderParser().parsestr(text_or_empty(tree / "PKG-INFO")))
    arguments = setup.arguments or {}

    def first(*values: object) -> str | None:
        return next((value for value in values if isinstance(value, str) and value), None)

    name = first(table.get("name"), arguments.get("name"), config.get("metadata", "name", fallback=None), pkg_info.name)
    requires, extras = _requirements(table, setup, config)
    return Metadata(
        name=project_name(name or ""),
        version=first(table.get("version"), arguments.get("version"), pkg_info.version),
        requires_python=first(
            table.get("requires-python"),
            arguments.get("python_requires"),
            config.get("options", "python_requires", fallback=None),
        ),
        requires=requires,
        extras=extras,
    )


def _requirements(
    table: dict[str, Any], setup: SetupPy, config: configparser.ConfigParser
) -> tuple[tuple[str, ...] | None, tuple[str, ...] | None]:
    """The Requires-Dist lines and the extras' names, where the files state them outright."""
    if table:
        dynamic = table.get("dynamic", ())
        plain = None if "dependencies" in dynamic else table.get("dependencies", [])
        optional = None if "optional-dependencies" in dynamic else table.get("optional-dependencies", {})
    elif setup.arguments is None or not setup.words or config.has_section("options"):
        return None, None
    else:
        plain = setup.arguments.get("install_requires", [])
        optional = setup.arguments.get("extras_require", {})
    if not isinstance(plain, (list, tuple)) or not all(_requirement_name(line) for line in plain):
        return None, None
    if not isinstance(optional, dict) or not all(
        ":" not in extra and isinstance(lines, list) and all(map(_requirement_name, lines))
        for extra, lines in optional.items()
    ):
        return tuple(plain), None
    lines = [_for_extra(line, extra) for extra in optional for line in optional[extra]]
    return (*plain, *lines), tuple(optional)


def _for_extra(line: str, extra: str) -> str:
    requirement = Requirement(line)
    marker, requirement.marker = requirement.marker, None
    return f"{requirement} ; {f'({marker}) and ' if marker else ''}extra == '{extra}'"


def _requirement_name(line: object) -> str | None:
    try:
        return canonicalize_name(Requirement(str(line)).name)
    except InvalidRequirement:
        return None
