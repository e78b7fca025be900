"""A wrapper: a small project that stands in for a declared package, so that uv and pip can depend on it.

Its pyproject.toml states the package's metadata, and its backend runs extinstall. docs/reference/uv.md describes it.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Mapping, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from extinstall._util.toml import read_config_file, value_at

#: Where a project keeps its wrappers, each in a folder of its package's name.
WRAPPERS = Path(".extinstall", "packages")
_HEADER = "# Written by `extinstall sync`, from [tool.extinstall] in the project's pyproject.toml. Commit it.\n"


@dataclass(frozen=True)
class Wrapper:
    #: The name that the package installs under.
    name: str
    version: str
    requires_python: str | None = None
    dependencies: Sequence[str] = ()
    extras: Mapping[str, Sequence[str]] = field(default_factory=dict)
    #: Globs from the wrapper's folder. uv calls the backend again when one of these files changes.
    watched: Sequence[str] = ()
    #: The packages that it is built against. uv calls the backend again when its lock has another version of one.
    matched: Sequence[str] = ()
    #: A digest of the pin and the settings that the metadata was read for.
    made_for: str = ""
    #: The uv index that [tool.uv.sources] named for the package, before the wrapper took that place.
    index: str | None = None

    def lists(self, requirement: Requirement) -> bool:
        """Whether it has this dependency, whatever the marker."""
        name, listed = canonicalize_name(requirement.name), map(Requirement, self.dependencies)
        return any(canonicalize_name(x.name) == name and x.specifier == requirement.specifier for x in listed)

    def to_bytes(self) -> bytes:
        import tomlkit

        def lines(values: Sequence[object]) -> object:
            array = tomlkit.array()
            array.extend(values)
            return array.multiline(bool(values))

        project = {
            "name": self.name,
            "version": self.version,
            **({"requires-python": self.requires_python} if self.requires_python else {}),
            "dependencies": lines(self.dependencies),
            **({"optional-dependencies": dict(self.extras)} if self.extras else {}),
        }
        own = {
            "made-for": self.made_for,
            "match-runtime": self.matched,
            **({"index": self.index} if self.index else {}),
        }
        tools = {"uv": {"cache-keys": lines(self.watched)}, "extinstall-wrapper": own}
        backend = {"requires": [], "build-backend": "backend", "backend-path": ["."]}
        return (_HEADER + tomlkit.dumps({"project": project, "build-system": backend, "tool": tools})).encode()


def read_wrapper(folder: Path) -> Wrapper | None:
    """The wrapper in this folder; None if there is none."""
    document = read_config_file(folder / "pyproject.toml")
    project, own = document.get("project"), value_at(document, "tool", "extinstall-wrapper")
    if not (isinstance(own, dict) and value_at(project, "name") and value_at(project, "version")):
        return None
    return Wrapper(
        name=value_at(project, "name"),
        version=value_at(project, "version"),
        requires_python=value_at(project, "requires-python"),
        dependencies=value_at(project, "dependencies") or [],
        extras=value_at(project, "optional-dependencies") or {},
        watched=value_at(document, "tool", "uv", "cache-keys") or [],
        matched=own.get("match-runtime", []),
        made_for=own.get("made-for", ""),
        index=own.get("index"),
    )


def wrappers_in(project: Path) -> dict[str, Wrapper]:
    """The wrappers of the project in this folder, by the name of their declaration."""
    found = ((folder.name, read_wrapper(folder)) for folder in sorted((project / WRAPPERS).glob("*")))
    return {name: wrapper for name, wrapper in found if wrapper}


def uses_wrappers(project: Path) -> bool:
    """Whether the project has a folder of wrappers, or has lost one that its [tool.uv.sources] still names."""
    sources = value_at(read_config_file(project / "pyproject.toml"), "tool", "uv", "sources")
    paths = (value_at(item, "path") for item in sources.values()) if isinstance(sources, dict) else ()
    return (project / WRAPPERS).is_dir() or any(Path(str(path)).parent == WRAPPERS for path in paths)
