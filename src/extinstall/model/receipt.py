"""The record of how a wheel was built. It lives in the wheel's dist-info; docs/formats.md describes it."""

from __future__ import annotations

import base64
import copy
import hashlib
import json
import os
import re
import shlex
import shutil
import zipfile
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Iterator
from urllib.parse import quote

from extinstall._util.storage import stream_hash
from extinstall.environment.distributions import Distribution
from extinstall.environment.model import Torch
from extinstall.reporting.redaction import without_login

FORMAT = 1
FILE_NAME = "extinstall.json"
#: It lists a hash for each file, and 200,000 of those take 30 MB.
_MAX_BYTES = 100 * 10**6
_SOURCE_TEXTS = ("kind", "location", "version", "ref", "subdirectory", "commit", "digest", "wheel")


@dataclass(frozen=True)
class Receipt:
    extinstall: str
    recipe: str | None
    source: dict[str, Any]
    features: list[str]
    build_options: list[str]
    env: dict[str, str]
    inherited: dict[str, str]
    expect: list[str]
    stock: bool
    python: str
    torch: dict[str, Any] | None
    toolkit: dict[str, Any] | None
    archs: list[str]
    via: str
    #: Each compiled module, and whether it must hold device code.
    modules: dict[str, bool]
    #: The sha256 of each file that is installed beside the dist-info.
    files: dict[str, str]

    @property
    def is_bundled(self) -> bool:
        """Its source ships with extinstall, wherever that is now."""
        return self.source.get("kind") == "folder" and bool(self.source.get("upstream"))

    def origin(self) -> tuple[str, str | None]:
        """The TARGET and the --source that name the same source again: a fork stays a fork."""
        source = self.source
        if source.get("kind") == "index":
            return f"{self.recipe}=={source.get('version')}", None
        if self.is_bundled:
            return str(self.recipe), None
        place = without_login(str(source.get("location")))
        url = Path(place).as_uri() if place.startswith("/") else place
        if source.get("kind") == "git":
            place = url = f"git+{url}@{source.get('commit')}"
        if source.get("subdirectory"):
            place = f"{url}#subdirectory={quote(os.fsencode(source['subdirectory']))}"
        return (self.recipe, place) if self.recipe else (place, None)

    def command(self, python: Path) -> str:
        """The command that builds the same again."""
        target, source = self.origin()
        words = [target, *(["--source", source] if source else [])]
        words += ["-e"] * bool(self.source.get("editable"))
        words += [f"--{name}" for name in self.features]
        words += [f"--build-option={flag}" for flag in self.build_options]
        words += [f"--env={name}={value}" for name, value in self.env.items()]
        words += [f"--expect={name}" for name in self.expect]
        words += ["--arch", ",".join(self.archs)] if self.archs else []
        return shlex.join(["extinstall", *words, "--python", str(python)])


def read_receipt(distribution: Distribution) -> Receipt | None:
    """None if it has none. Raises ValueError if it has one that cannot be used."""
    path = distribution.info / FILE_NAME
    if not path.is_file():
        return None
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {_MAX_BYTES // 10**6} MB")
        return parse_receipt(path.read_bytes())
    except OSError as error:
        raise ValueError(error.strerror) from error


def parse_receipt(data: bytes) -> Receipt:
    """Raises ValueError if it cannot be used."""
    try:
        document = json.loads(data)
    except RecursionError:
        raise ValueError("its values are nested too deeply") from None
    if not isinstance(document, dict) or type(document.get("format")) is not int or document["format"] < 1:
        raise ValueError("it has no format number")
    if document["format"] > FORMAT:
        raise ValueError(f"it has format {document['format']}, which needs a newer extinstall")
    kinds = {"str": str, "dict": dict, "list": list, "bool": bool}
    for item in fields(Receipt):
        annotation, value = str(item.type), document.get(item.name)
        optional = value is None and annotation.endswith("| None")
        if not optional and not isinstance(value, kinds[annotation.partition("[")[0].partition(" ")[0]]):
            raise ValueError(f"its '{item.name}' is missing or of the wrong type")
    values: dict[str, Any] = {item.name: document.get(item.name) for item in fields(Receipt)}
    receipt = Receipt(**values)
    for name in _faulty_fields(receipt):
        raise ValueError(f"its '{name}' holds a value that it cannot have")
    return receipt


def _faulty_fields(receipt: Receipt) -> Iterator[str]:
    torch, source = receipt.torch or {}, receipt.source
    texts = {
        **{name: getattr(receipt, name) for name in ("features", "build_options", "expect", "archs", "modules")},
        **{name: [*getattr(receipt, name), *getattr(receipt, name).values()] for name in ("env", "inherited", "files")},
        "recipe": [receipt.recipe or ""],
        "source": [source[key] for key in _SOURCE_TEXTS if source.get(key) is not None],
        "torch": [torch[key] for key in ("version", "cuda", "commit") if torch.get(key) is not None],
    }
    yield from (name for name, values in texts.items() if not all(map(_is_text, values)))
    if not all(re.fullmatch(r"[1-9][0-9]?\.[0-9][af]?(\+PTX)?", str(name)) for name in receipt.archs):
        yield "archs"
    if not all(name and isinstance(cuda, bool) for name, cuda in receipt.modules.items()):
        yield "modules"


def _is_text(value: object) -> bool:
    """Such as can be a path or an argument."""
    try:
        return isinstance(value, str) and b"\0" not in os.fsencode(value)
    except UnicodeError:
        return False


def hashes_in(wheel: Path) -> dict[str, str]:
    with zipfile.ZipFile(wheel) as bundle:
        return {
            name: _sha256(bundle, name)
            for name in bundle.namelist()
            if not name.endswith(("/", ".pyc")) and not name.partition("/")[0].endswith((".dist-info", ".data"))
        }


def _sha256(bundle: zipfile.ZipFile, name: str) -> str:
    with bundle.open(name) as stream:
        return stream_hash(stream)


def add_receipt(wheel: Path, receipt: Receipt, destination: Path, compress: bool = True) -> None:
    """Copy `wheel` with the receipt in its dist-info and its RECORD, so that `pip uninstall` removes it."""
    content = json.dumps({"format": FORMAT, **asdict(receipt)}, indent=1).encode()
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(destination, "w", zipfile.ZIP_DEFLATED) as new:
        record = next(name for name in old.namelist() if name.endswith(".dist-info/RECORD") and name.count("/") == 1)
        own = f"{record.partition('/')[0]}/{FILE_NAME}"
        for member in old.infolist():
            if member.filename not in (record, own):
                same = copy.copy(member)
                same.compress_type = member.compress_type if compress else zipfile.ZIP_STORED
                with old.open(member) as reader, new.open(same, "w") as writer:
                    shutil.copyfileobj(reader, writer)
        # As bytes: whether the other rows are valid is for the installer to say.
        rows = [row for row in old.read(record).splitlines() if row and not row.startswith(f"{own},".encode())]
        rows.append(f"{own},sha256={digest},{len(content)}\n".encode())
        for name, data in ((own, content), (record, b"\n".join(rows))):
            member = zipfile.ZipInfo(name, old.getinfo(record).date_time)
            member.external_attr = 0o100644 << 16
            new.writestr(member, data, zipfile.ZIP_DEFLATED)


def torch_record(torch: Torch | None) -> dict[str, Any] | None:
    """What a receipt holds of the torch that it was built with."""
    return {key: getattr(torch, key) for key in ("version", "cuda", "commit", "cxx11_abi")} if torch else None
