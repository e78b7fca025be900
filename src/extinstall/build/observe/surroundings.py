"""Find the state that each kind of input has now, and so whether a build would still see what an earlier one saw."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Collection, Iterable, Iterator, Mapping, Sequence

from packaging.utils import canonicalize_name

from extinstall._util.elf import is_elf
from extinstall._util.hashing import file_hash, json_digest
from extinstall._util.session import settings_in
from extinstall.environment.distributions import Distribution, listed_files, scan
from extinstall.environment.machine import build_path, probe_machine
from extinstall.environment.model import Environment
from extinstall.model import inputs as known
from extinstall.model.inputs import ABSENT, OR, Input, Inputs, each_input
from extinstall.model.ports import RULES
from extinstall.model.recipe import Recipe
from extinstall.model.request import PackageRequest
from extinstall.reporting import redact_variable
from extinstall.source import git

PATH_KINDS = ("file", "status", "listing", "tree")
#: Python's standard library and headers, and the files by which it finds them.
OF_PYTHON = re.compile(
    r"/(lib|lib64|include)(/[\w-]+-linux-\w+)?/python\d[\d.]*\w?(\.zip)?(?!/(site|dist)-packages)(/|$)"
    r"|/(pyvenv\.cfg|pybuilddir\.txt|bin/Modules(/Setup\.local)?|[^/]+\._pth)$"
)
_SYSTEM = ("/usr/", "/lib/", "/lib64/", "/bin/", "/sbin/", "/etc/")
_NOT_SYSTEM = ("/usr/local/", "/usr/src/")
#: The state of a program that is the system's or the target's Python, whatever its version.
_SYSTEM_PROGRAM = "system"
#: A larger file is known by its size and time, since hashing it for every comparison would be slow.
_MAX_HASHED = 1 << 26
#: Slows down guessing a password from its hash, which travels in the wheel.
_SECRET_ROUNDS = 100_000
_REASONS = {
    "variable": "the variable {} has changed",
    "setting": "the variable {} has changed",
    "listing": "the folder {} has other files",
    "tree": "the folder {} has other files",
    "port": "the port {} has changed",
    "program": "the program {} has changed",
    "package": "the package {} has changed",
    "distribution": "the package {} has changed",
}
_OTHER_REASONS = {
    known.BUILD_OPTIONS: "a secret in its build-options has changed",
    known.RECIPE: "its recipe has changed",
    known.GIT_STATE: "its build asked git, which now has another commit, tag or list of files",
    known.SOURCE_FOLDER: "it was built in another copy of the source, and depends on where that is",
    known.PROCESSOR: "it was compiled for the native arch of another processor or GPU",
    known.UNOBSERVED: "not all that its build read could be observed",
}


@dataclass(frozen=True)
class Surroundings:
    """All that a build of one package could look at, apart from its source."""

    target: Environment
    environ: Mapping[str, str]
    request: PackageRequest
    recipe: Recipe
    features: Collection[str]
    #: The user's folder, if that is the source.
    folder: Path | None
    #: The distribution that is built. Its installed files are no input.
    name: str
    #: Folders of staged packages, which the build imports ahead of the target's.
    staged: Sequence[Path] = ()

    def changes(self, inputs: Inputs, installed: bool = False) -> list[str]:
        """The ways in which `inputs` are not as recorded. Empty if a build now would see what that one saw.

        An `installed` copy may be on a machine that only runs it, as the last stage of a Docker image is. So if system
        files or programs that the build read are gone, the system does not count.
        """
        states = ((item, recorded, self.state(item)) for item, recorded in each_input(inputs))
        changed = {item: (recorded, now) for item, recorded, now in states if now not in recorded.split(OR)}
        of_system = {item for item, (was, _) in changed.items() if was == _SYSTEM_PROGRAM or is_system_path(item.name)}
        if installed and any(changed[item][1] == ABSENT for item in of_system):
            changed = {item: states for item, states in changed.items() if item not in of_system}
        return list(dict.fromkeys(self._reason(item, inputs) for item in changed))

    def state(self, item: Input) -> str | None:
        """A short text that changes whenever the input does. None for one that cannot be known."""
        kind, name = item
        if kind == "variable":
            return self._value_state(name, self.environ.get(name))
        if kind == "setting":  # Enough to name it when `ALL_SETTINGS` changes, and too little to guess a password by.
            return _digest([name, self._portable_value(self.environ.get(name, ""))])[:2]
        if kind in PATH_KINDS:
            return _path_state(kind, self.expand(name))
        if kind == "program":
            return self._program_state(name)
        if kind == "port":
            return RULES[name].digest if name in RULES else ABSENT
        if kind == "package":
            return self._package_state(name)
        if kind == "distribution":
            found = (item for item in self._distributions if item.name == canonicalize_name(name))
            return next((item.version for item in found), ABSENT)
        return self._other_state(item)

    def paths(self, inputs: Inputs) -> Iterator[Path]:
        """The files and folders whose times would show a change in `inputs`."""
        for item, _ in each_input(inputs):
            if item.kind == "tree":
                yield from (self.expand(item.name), *{path.parent for path in _files_under(self.expand(item.name))})
            elif item.kind in PATH_KINDS:
                yield self.expand(item.name)
            elif item.kind == "program":
                yield from (Path(folder, item.name) for folder in self._program_path.split(os.pathsep))
            elif item.kind == "package" and item.name != "torch":
                files = self._package_files(item.name).values()
                yield from {*files, *(path.parent for path in files)}
            elif item == known.GIT_STATE and self.folder:
                yield from git.state_files(self.folder)

    def portable(self, path: str) -> str:
        """The path with the environment or the home folder as a placeholder, so that other machines can check it."""
        inside = (name for name, root in self._roots.items() if f"{path}/".startswith(f"{root}/"))
        name = max(inside, key=lambda name: len(self._roots[name]), default=None)
        return name + path[len(self._roots[name]) :] if name else path

    def expand(self, path: str) -> Path:
        first, slash, rest = path.partition("/")
        return Path(self._roots.get(first, first) + slash + rest)

    def package_locations(self, name: str) -> list[Path]:
        """The folders or files that `import name` would load. The project's own, in its source folder, are left out."""
        found = []
        for site in (*self.staged, *self.target.path):
            modules = [
                path for suffix in (".py", *self.target.suffixes) if (path := site / f"{name}{suffix}").is_file()
            ]
            found += [*modules, *filter(Path.is_dir, [site / name])]
            if modules or (site / name / "__init__.py").is_file():  # Otherwise it may be part of a namespace package.
                break
        own = {path for path in found if self.folder in path.parents and not path.parent.name.endswith("-packages")}
        return [path for path in dict.fromkeys(found) if path not in own and not OF_PYTHON.search(str(path))]

    @cached_property
    def _roots(self) -> dict[str, str]:
        """The folder that each placeholder stands for. A prefix of /usr, or a home of /, gets no placeholder."""
        roots = {"$PREFIX": str(self.target.prefix), "~": os.path.expanduser("~").rstrip("/")}
        return {name: root for name, root in roots.items() if root not in ("", "/usr", "/usr/local")}

    @cached_property
    def _program_path(self) -> str:
        return build_path(self.target, self.environ)

    @cached_property
    def _distributions(self) -> list[Distribution]:
        return scan([*self.staged, *self.target.path])

    @cached_property
    def _own_files(self) -> set[Path]:
        names = {self.name, *self.recipe.distributions}
        return {path for item in self._distributions if item.name in names for path in listed_files(item)}

    def _value_state(self, name: str, value: str | None) -> str:
        if value is None:
            return ABSENT
        rounds = 1 if redact_variable(name, value) == value else _SECRET_ROUNDS
        return _salted_hash(self._portable_value(value), name, rounds)

    def _portable_value(self, value: str) -> str:
        return value.replace(f"{self.target.prefix}/", "$PREFIX/")  # As conda's CFLAGS hold it.

    def _program_state(self, name: str) -> str:
        found = shutil.which(name, path=self._program_path)
        if found is None:
            return ABSENT
        if os.path.realpath(found) == os.path.realpath(self.target.executable) or is_system_binary(found):
            return _SYSTEM_PROGRAM
        if os.path.getsize(found) > _MAX_HASHED or not os.access(found, os.R_OK):
            return _path_state("status", Path(found))
        content = Path(found).read_bytes().replace(os.fsencode(self.target.prefix), b"")  # A script's first line.
        return hashlib.sha256(content).hexdigest()[:16]

    def _package_state(self, name: str) -> str:
        if name == "torch":
            return _digest(self.target.torch.record) if self.target.torch else ABSENT
        files = self._package_files(name)
        # Installers set other times, so the size alone stands for a very large file.
        sizes = {inner: path.stat().st_size for inner, path in files.items()}
        states = {
            inner: size if size > _MAX_HASHED else _path_state("file", files[inner]) for inner, size in sizes.items()
        }
        return _digest(states) if files else ABSENT

    def _package_files(self, name: str) -> dict[str, Path]:
        homes = reversed(self.package_locations(name))
        files = {str(path.relative_to(home.parent)): path for home in homes for path in _files_under(home)}
        return {inner: path for inner, path in files.items() if path not in self._own_files and path.is_file()}

    def _other_state(self, item: Input) -> str | None:
        if item == known.ALL_SETTINGS:
            values = {name: self._portable_value(self.environ[name]) for name in settings_in(self.environ)}
            return _salted_hash(json_digest(values), item.name, _SECRET_ROUNDS)
        if item == known.BUILD_OPTIONS:
            return self._value_state(item.name, " ".join(self.request.build_arguments))
        if item == known.RECIPE:
            return _digest(self.recipe.build_settings(self.features))
        if item == known.GIT_STATE:
            return _digest(git.describe_state(self.folder)) if self.folder else ABSENT
        if item == known.PROCESSOR:
            return _digest(
                [probe_machine(self.target, self.environ).cpu, sorted({gpu.name for gpu in self.target.gpus})]
            )
        if item == known.SOURCE_FOLDER:
            return _digest(str(self.folder))
        return None

    def _reason(self, item: Input, inputs: Inputs) -> str:
        if item == known.ALL_SETTINGS:
            added = [name for name in settings_in(self.environ) if name not in inputs.get("setting", ())]
            change = f"now has {', '.join(added)}" if added else "differs"
            return f"its build read the whole environment, which {change}"
        return _OTHER_REASONS.get(item) or _REASONS.get(item.kind, "{} has changed").format(item.name)


def is_system_path(path: str) -> bool:
    """Whether the operating system's packages supply what is at this path."""
    return path.startswith(_SYSTEM) and not path.startswith(_NOT_SYSTEM)


def is_system_binary(path: str) -> bool:
    """Whether this is one of the system's programs or shared libraries, whose updates call for no new build."""
    real = os.path.realpath(path)
    return is_system_path(real) and is_elf(Path(real))


def _path_state(kind: str, path: Path) -> str:
    try:
        if path.is_dir():
            if kind == "listing":
                return _digest(sorted(_visible(os.listdir(path))))
            return _digest([str(file.relative_to(path)) for file in _files_under(path)]) if kind == "tree" else "folder"
        status = path.stat()
        mode = " executable" if status.st_mode & 0o100 else ""
        if kind == "file" and status.st_size <= _MAX_HASHED and path.is_file():
            return file_hash(path)[:16] + mode
        return f"{status.st_size} bytes, {status.st_mtime_ns}{mode}"
    except PermissionError:
        return "unreadable"
    except OSError:
        return ABSENT


def _files_under(top: Path) -> list[Path]:
    """The files below a folder, or the file itself."""
    found = [top] if top.is_file() else []
    for folder, folders, files in os.walk(top):
        folders[:] = sorted(_visible(folders))
        found += (Path(folder, name) for name in sorted(_visible(files)))
    return found


def _visible(names: Iterable[str]) -> Iterator[str]:
    return (name for name in names if name not in ("__pycache__", ".git") and not name.startswith(".extinstall"))


def _salted_hash(value: str, salt: str, rounds: int) -> str:
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(value), os.fsencode(salt), rounds).hex()[:16]


def _digest(value: object) -> str:
    return json_digest(value)[:16]
