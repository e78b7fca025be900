"""Keep passwords and tokens out of whatever is shown or stored. It imports nothing of ours."""

from __future__ import annotations

import os
import re
from typing import IO, Mapping

MASK = "****"

# Whole words only: MAX_TOKENS and TOKENIZERS_PARALLELISM are settings, and a changed setting must cause a rebuild.
_NAME = r"(?:TOKEN|SECRETS?|PASS(?:WORD|WD|PHRASE)|CREDENTIALS?|(?:API|ACCESS)[_-]?KEY)(?![a-z])[\w-]{0,30}"
_SECRET_NAME = re.compile(rf"{_NAME}|_(?:KEY|PAT|PASS|AUTH|JWT)$", re.I)
_SETTING = re.compile(r"\d{0,5}|true|false|on|off|yes|no", re.I)
_ASSIGNED = re.compile(rf"({_NAME}=(?:\\?['\"])?)([^\s'\"&]+)", re.I)
_QUERY = re.compile(r"([?&][\w-]{0,40}(?:token|signature|sig|key|secret|password|auth)=)[^&#\s'\"]+", re.I)
_HEADER = re.compile(r"(Authorization['\"]?: ?['\"]?(?:Basic|Bearer|token) )[^\s'\"]+", re.I)
_CONDA_TOKEN = re.compile(r"(?<=/t/)[a-z]{2}-[0-9a-f-]{30,40}(?=/)")
_LOGIN = re.compile(
    r"(?<=://)(?:"
    r"[^/\s'\":]{0,300}:[^/\s]{0,8000}"  # With a password.
    r"|[^/\s'\":@\[]{1,300}:(?!\d*/)[^\s@]{1,200}"  # With one whose slashes were not escaped.
    r"|(?<!ssh://)(?!git@)[^/\s'\"]{1,8000}"  # A token alone. An ssh login is none, and nor is `git`.
    r")@"
)
#: A shorter value would be found in other text by chance.
_SHORTEST = 6
_BLOCK = 1 << 20


def redact(text: str) -> str:
    """Hide what the text itself shows to be a secret: URLs' logins and signatures, and values such as TOKEN=..."""
    if "://" in text:
        text = _CONDA_TOKEN.sub(MASK, _LOGIN.sub(f"{MASK}@", text) if "@" in text else text)
    if "=" in text:
        text = _QUERY.sub(rf"\1{MASK}", text)
        text = _ASSIGNED.sub(lambda match: match[0] if _SETTING.fullmatch(match[2]) else match[1] + MASK, text)
    return _HEADER.sub(rf"\1{MASK}", text)


def redact_variable(name: str, value: str) -> str:
    return MASK if _is_secret(name, value) else redact(value)


def redact_variables(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: redact_variable(name, value) for name, value in variables.items()}


def without_login(url: str) -> str:
    """For git and pip to read, which can log in through the user's own settings. A signature stays masked."""
    return redact(url).replace(f"//{MASK}@", "//")


class Redactor:
    """Redacts, and also hides the secrets of our variables and of `added` wherever they occur.

    That can hit a path or a name by chance, so it is for text that people read, and not for what we read back.
    """

    def __init__(self, added: Mapping[str, str | None] | None = None) -> None:
        values = set()
        for name, value in (*os.environ.items(), *(added or {}).items()):
            if value and _is_secret(name, value) and not value.startswith("/"):  # A file's name is not its content.
                values.update(value.splitlines())
            elif value and "@" in value:
                values.update(login[:-1].rpartition(":")[2] for login in _LOGIN.findall(value))
        self._values = sorted((value for value in values if len(value) >= _SHORTEST), key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, MASK)
        return redact(text)


class LogCopier:
    """Copies a file that a program is writing into a log, concealed. Whole lines only: a secret could be cut."""

    def __init__(self, raw: IO[bytes], log: IO[bytes], added: Mapping[str, str | None]) -> None:
        self._raw, self._log, self._redactor = raw, log, Redactor(added)
        self._offset, self._rest = 0, b""

    def copy(self, finished: bool = False) -> None:
        end = os.fstat(self._raw.fileno()).st_size
        while self._offset < end and (block := os.pread(self._raw.fileno(), _BLOCK, self._offset)):
            self._offset += len(block)
            lines, newline, self._rest = (self._rest + block).rpartition(b"\n")
            self._write(lines + newline)
            if len(self._rest) > _BLOCK:
                self._write_rest()
        if finished:
            self._write_rest()

    def _write_rest(self) -> None:
        self._write(self._rest)
        self._rest = b""

    def _write(self, data: bytes) -> None:
        self._log.write(os.fsencode(self._redactor(os.fsdecode(data))))


def _is_secret(name: str, value: str) -> bool:
    return _SECRET_NAME.search(name) is not None and not _SETTING.fullmatch(value)
