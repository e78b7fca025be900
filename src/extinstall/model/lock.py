"""Read and write `extinstall.lock`. It says which revision of each source to build, never where to fetch it."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Mapping

from packaging.version import Version

from extinstall._util.files import atomic_path
from extinstall._util.schema import TEXT, SchemaError, list_of, matching, parsed_by, table, validate
from extinstall._util.toml import place_of, read_toml
from extinstall.model.config import Declaration
from extinstall.reporting import StepFailed, UsageError, without_login

FORMAT = 1
_HEADER = "# Written by `extinstall sync`. Commit it, and move its pins with `extinstall sync --upgrade`."
_DECLARED = ("source", "ref", "version")
#: What each kind of source is pinned by. A folder is built as it stands.
_KINDS = {"git": ("commit",), "index": ("version", "sha256"), "archive": ("sha256",), "folder": ()}
_RULES = {
    "kind": TEXT,
    "declared": table(dict.fromkeys(_DECLARED, TEXT)),
    "commit": matching("[0-9a-f]{40}|[0-9a-f]{64}", "a commit"),
    "sha256": matching("[0-9a-f]{64}", "a SHA-256"),
    "version": parsed_by(Version),
    "patches": list_of(matching("[0-9a-f]{64}", "a SHA-256")),
}


@dataclass(frozen=True)
class Pin:
    #: The `source`, `ref` and `version` that were declared when this revision was chosen.
    declared: Mapping[str, str]
    kind: str
    commit: str | None = None
    version: str | None = None
    sha256: str | None = None
    #: The SHA-256 of each declared patch.
    patches: tuple[str, ...] = ()

    @property
    def digest(self) -> str | None:
        return self.commit or self.sha256

    def __str__(self) -> str:
        if self.commit:
            return f"commit {self.commit[:12]}"
        return f"{self.version or 'the archive'} (sha256 {self.sha256[:12]})" if self.sha256 else "its folder"


def declared_source(declared: Declaration) -> dict[str, str]:
    """A declaration's `source`, `ref` and `version`, without logins. A pin holds while these stay the same."""
    values = {key: getattr(declared, key) for key in _DECLARED}
    return {key: without_login(value) for key, value in values.items() if value}


def read_lock(file: Path) -> dict[str, Pin] | None:
    """The pins by package; None if there is no lock."""
    if not os.path.lexists(file):
        return None
    try:
        if not file.is_file():
            raise ValueError("it is not a file")
        document = read_toml(file)
    except (ValueError, OSError) as error:
        raise _damaged(str(file), str(error)) from error
    number, packages = document.pop("format", None), document.pop("packages", {})
    if type(number) is not int or number < 1:
        raise _damaged(str(file), "it has no format number")
    if number > FORMAT:
        message = f"{file} has format {number}, and this extinstall reads only format {FORMAT}."
        raise UsageError("bad-lock", message, "Upgrade extinstall.")
    if document or not isinstance(packages, dict):
        key = next(iter(document), "packages")
        raise _damaged(place_of(file, [key]), f"'{key}' does not belong there")
    return {name: _parse_pin(file, name, table) for name, table in packages.items()}


@contextlib.contextmanager
def replacing_lock(file: Path, pins: Mapping[str, Pin]) -> Iterator[None]:
    """Write `pins` to the lock at the start of the block, and restore the old lock if the block fails.

    It is not written last, because the project's own folder may be a source, and must not change under a build.
    """
    file = file.resolve()
    before = file.read_bytes() if file.exists() else None
    try:
        _write(file, _render(pins).encode())
    except OSError as error:
        fix = "Run `extinstall sync` where the project can be written, and commit the lock."
        raise StepFailed("io-error", f"{file} cannot be written: {error.strerror}.", fix) from error
    try:
        yield
    except BaseException:
        with contextlib.suppress(OSError):
            if before is None:
                file.unlink()
            else:
                _write(file, before)
        raise


def _parse_pin(file: Path, name: str, values: object) -> Pin:
    problem = "has no known kind"
    if isinstance(values, dict) and str(values.get("kind")) in _KINDS:
        keys = ("kind", "declared", *_KINDS[values["kind"]])
        try:
            return Pin(**validate(table({key: _RULES[key] for key in (*keys, "patches")}, required=keys), values))
        except SchemaError as error:
            problem = f"has the unknown key '{error.keys[-1]}'" if error.known else f"has no valid '{error.keys[0]}'"
    raise _damaged(place_of(file, ["packages", name]), f"the entry of {name} {problem}")


def _damaged(place: str, problem: str) -> UsageError:
    fix = "Restore it from version control. Or delete it, and `extinstall sync` chooses every source anew."
    return UsageError("bad-lock", f"{place} is damaged: {problem}.", fix)


def _render(pins: Mapping[str, Pin]) -> str:
    def pair(key: str, value: str) -> str:
        return f"{key} = {json.dumps(value, ensure_ascii=False)}"  # For printable text, JSON's strings are TOML's.

    lines = [_HEADER, f"format = {FORMAT}"]
    for name, pin in sorted(pins.items()):
        declared = ", ".join(pair(key, pin.declared[key]) for key in _DECLARED if key in pin.declared)
        lines += ["", f"[packages.{name}]", f"declared = {{ {declared} }}" if declared else "declared = {}"]
        lines += [pair(key, getattr(pin, key)) for key in ("kind", *_KINDS[pin.kind])]
        lines += [f"patches = {json.dumps(pin.patches)}"] if pin.patches else []
    return "\n".join([*lines, ""])


def _write(file: Path, content: bytes) -> None:
    with atomic_path(file) as partial, partial.open("wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
        with contextlib.suppress(OSError):
            shutil.copymode(file, partial)
