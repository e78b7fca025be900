"""The record of how a wheel was built. It lives in the wheel's dist-info; docs/formats.md describes it."""

from __future__ import annotations

import base64
import copy
import csv
import hashlib
import io
import json
import shlex
import shutil
import zipfile
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from extinstall.credentials import MASK
from extinstall.probe.distributions import Distribution

FORMAT = 1
FILE_NAME = "extinstall.json"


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
        place = str(source.get("location")).replace(f"//{MASK}@", "//")  # The user's own settings may log in.
        url = Path(place).as_uri() if place.startswith("/") else place
        if source.get("kind") == "git":
            place = url = f"git+{url}@{source.get('commit')}"
        if source.get("subdirectory"):
            place = f"{url}#subdirectory={source['subdirectory']}"
        return (self.recipe, place) if self.recipe else (place, None)

    def command(self, python: Path) -> str:
        """The command that builds the same again."""
        target, source = self.origin()
        words = [target, *(["--source", source] if source else [])]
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
    document = json.loads(path.read_text(encoding="utf-8"))
    if not isinstance(document, dict) or not isinstance(document.get("format"), int):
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
    return Receipt(**values)


def hashes_in(wheel: Path) -> dict[str, str]:
    with zipfile.ZipFile(wheel) as bundle:
        return {
            name: hashlib.sha256(bundle.read(name)).hexdigest()
            for name in bundle.namelist()
            if not name.endswith(("/", ".pyc")) and not name.partition("/")[0].endswith((".dist-info", ".data"))
        }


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
        rows = [row for row in csv.reader(old.read(record).decode().splitlines()) if row and row[0] != own]
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([*rows, (own, f"sha256={digest}", len(content))])
        for name, data in ((own, content), (record, text.getvalue().encode())):
            member = zipfile.ZipInfo(name, old.getinfo(record).date_time)
            member.external_attr = 0o100644 << 16
            new.writestr(member, data, zipfile.ZIP_DEFLATED)
