"""A cached wheel as one file, so that any store can write it in one step. docs/formats.md describes it."""

from __future__ import annotations

import json
import shutil
import zipfile
import zlib
from pathlib import Path

from extinstall._util.storage import file_sha256
from extinstall.build.model import BuiltWheel

FORMAT = 1
_MANIFEST = "entry.json"


def write_entry(built: BuiltWheel, key: str, destination: Path) -> None:
    name = built.wheel.name
    manifest = {"format": FORMAT, "key": key, "wheel": name, "sha256": file_sha256(built.wheel), "cuda": built.declared}
    manifest["prefix"] = str(built.prefix)
    with zipfile.ZipFile(destination, "w") as bundle:
        bundle.writestr(_MANIFEST, json.dumps(manifest))
        bundle.write(built.wheel, name)


def read_entry(path: Path, key: str, folder: Path) -> BuiltWheel:
    """Puts the wheel into `folder`. Raises ValueError if the entry is not whole, or not this key's."""
    try:
        with zipfile.ZipFile(path) as bundle:
            manifest = json.loads(bundle.read(_MANIFEST))
            if manifest["format"] != FORMAT or manifest["key"] != key:
                raise ValueError("it has another format or another key")
            wheel = folder / Path(manifest["wheel"]).name
            with bundle.open(manifest["wheel"]) as reader, wheel.open("wb") as writer:
                shutil.copyfileobj(reader, writer)
        if file_sha256(wheel) != manifest["sha256"]:
            raise ValueError("its wheel does not have the recorded hash")
        return BuiltWheel(
            wheel, {str(name): bool(cuda) for name, cuda in manifest["cuda"].items()}, Path(manifest["prefix"])
        )
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise ValueError(f"it is damaged ({error})") from error
