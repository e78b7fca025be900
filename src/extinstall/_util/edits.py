"""Change the files of a user's project: keep their layout, and take every change back if the work fails."""

from __future__ import annotations

import codecs
import contextlib
import re
import shutil
from pathlib import Path
from typing import Any, Iterator

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable

from extinstall._util import process
from extinstall._util.files import atomic_path
from extinstall.reporting import Finding, Reporter, UsageError

#: The blank lines and comments that lead up to a table's header, and that header.
_LEAD_IN = re.compile(r"""(?m)^((?:[ \t]*(?:#.*)?\r?\n)+)([ \t]*\[\[?[\w."' -]+\]\]?[ \t]*(?:#[^\r\n]*)?)(?=\r?$)""")


class Edits:
    """A context manager that restores each file that was changed through it, if its block fails.

    A build can take an hour. A file that someone else has changed in that time is left alone, with a warning.
    """

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        #: The earlier content of each file; None for one that did not exist.
        self._before: dict[Path, bytes | None] = {}
        #: The content that each was left with.
        self._after: dict[Path, bytes | None] = {}
        self._new_folders: list[Path] = []

    def __enter__(self) -> Edits:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is not None:
            self.undo()

    def undo(self) -> None:
        with process.uninterrupted():
            for file in self.changed:
                with contextlib.suppress(OSError):
                    self._restore(file)
            for folder in reversed(self._new_folders):
                with contextlib.suppress(OSError):
                    folder.rmdir()

    @property
    def changed(self) -> list[Path]:
        return [file for file, before in self._before.items() if self._after.get(file, before) != before]

    @contextlib.contextmanager
    def changing(self, file: Path) -> Iterator[None]:
        """Count what happens to the file within the block as an edit, as when another program writes it."""
        self._before.setdefault(file, _content(file))
        try:
            yield
        finally:
            self._after[file] = _content(file)

    def write(self, file: Path, content: bytes | None) -> None:
        """Write a file, or with None delete it. One that would not change is not touched."""
        if content != _content(file):
            with self.changing(file):
                self.make_folder(file.parent)
                _put(file, content)

    def make_folder(self, folder: Path) -> None:
        self._new_folders += [item for item in (*reversed(folder.parents), folder) if not item.exists()]
        folder.mkdir(parents=True, exist_ok=True)

    @contextlib.contextmanager
    def toml(self, file: Path) -> Iterator[tomlkit.TOMLDocument]:
        """Yield a TOML file's document, and then save it with its comments, its line ends and its BOM."""
        before = _content(file) or b""
        bom = codecs.BOM_UTF8 if before.startswith(codecs.BOM_UTF8) else b""
        end = "\r\n" if before.count(b"\n") == before.count(b"\r\n") > 0 else "\n"
        try:
            text, lead_ins = _without_lead_ins(before.decode("utf-8-sig").replace(end, "\n"))
            document = tomlkit.parse(text)
            unchanged = document.unwrap()
            yield document
            text = tomlkit.dumps(document)
            if tomlkit.parse(text).unwrap() != document.unwrap():
                raise TOMLKitError("its layout would give the new keys another meaning")
        except (TOMLKitError, UnicodeError) as error:
            fix = "Correct the file, and write its tables as [tool.NAME] sections."
            raise UsageError("bad-config", f"{file} cannot be edited: {error}.", fix) from error
        if document.unwrap() != unchanged:
            text = re.sub(
                r"(?m)^\n*(.*) #lead-in (\d+)(?=\r?$)", lambda found: lead_ins[int(found[2])] + found[1], text
            )
            self.write(file, bom + text.replace("\n", end).encode())

    def _restore(self, file: Path) -> None:
        if _content(file) == self._after[file]:
            _put(file, self._before[file])
        elif _content(file) != self._before[file]:
            message = f"{file} was edited while extinstall ran, so it keeps extinstall's changes too."
            fix = "Take those out by hand; `git diff` shows them."
            self._reporter.finding(Finding("usage", message, fix, severity="warning"))


class TrialEdits(Edits):
    """Edits that write nothing, and only tell which files they would change."""

    def write(self, file: Path, content: bytes | None) -> None:
        self._before[file], self._after[file] = _content(file), content


def table_at(document: tomlkit.TOMLDocument, *keys: str) -> Any:
    """The table under these nested keys. Missing ones are made, as inline tables where their parent is one."""
    table: Any = document
    for depth, key in enumerate(keys, 1):
        if key not in table:
            is_inline = isinstance(table, InlineTable)
            table[key] = tomlkit.inline_table() if is_inline else tomlkit.table(is_super_table=depth < len(keys))
        table = table[key]
        if not isinstance(table, dict):
            raise TOMLKitError(f"{'.'.join(keys[:depth])} is not a table")
    return table


def inline_table(**values: object) -> InlineTable:
    """An inline table, spaced as uv writes one. `_` in a key becomes `-`."""
    pairs = (f"{key.replace('_', '-')} = {tomlkit.item(value).as_string()}" for key, value in values.items())
    table = tomlkit.value(f"{{ {', '.join(pairs)} }}")
    assert isinstance(table, InlineTable)
    return table


def _without_lead_ins(text: str) -> tuple[str, list[str]]:
    """Take out the comments and blank lines above each header, and give the header their number in a comment.

    tomlkit counts them to the table before, and so would put that table's new keys between them and their header.
    """
    lead_ins: list[str] = []

    def detach(found: re.Match[str]) -> str:
        lead_ins.append(found[1])
        return f"{found[2]} #lead-in {len(lead_ins) - 1}"

    return _LEAD_IN.sub(detach, text), lead_ins


def _content(file: Path) -> bytes | None:
    return file.read_bytes() if file.is_file() else None


def _put(file: Path, content: bytes | None) -> None:
    if content is None:
        file.unlink()
        return
    file = file.resolve()  # A link stays a link.
    file.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(file) as partial:
        partial.write_bytes(content)
        with contextlib.suppress(OSError):
            shutil.copymode(file, partial)
