"""The record of how a wheel was built. It lives in the wheel's dist-info; docs/reference/formats.md describes it."""

from __future__ import annotations

import json
import os
import re
import shlex
import zipfile
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from voluptuous import ALLOW_EXTRA, Match, Maybe, Schema

from extinstall._util.hashing import stream_hash
from extinstall._util.schema import SchemaError, validate
from extinstall._util.wheel_file import copy_wheel, info_folder
from extinstall.model.inputs import Inputs
from extinstall.reporting import without_login

FORMAT = 1
FILE_NAME = "extinstall.json"
#: A receipt lists a hash for each file, and 200,000 of those take 30 MB.
_MAX_BYTES = 100 * 10**6
#: Text that can be a path or an argument: no NUL, and no surrogate but those that stand for undecodable bytes.
_TEXT = Match("[^\0\ud800-\udc7f\udd00-\udfff]*$")
_SOURCE_TEXTS = ("kind", "location", "version", "ref", "subdirectory", "commit", "digest", "wheel")
_INPUTS = Maybe({_TEXT: {_TEXT: _TEXT}})
_SCHEMA = Schema(
    {
        **dict.fromkeys(("extinstall", "python", "via"), str),
        **{key: [_TEXT] for key in ("features", "build_options", "expect")},
        **{key: {_TEXT: _TEXT} for key in ("env", "inherited", "files")},
        "recipe": Maybe(_TEXT),
        "label": Maybe(_TEXT),
        "source": Schema(dict.fromkeys(_SOURCE_TEXTS, Maybe(_TEXT)), extra=ALLOW_EXTRA),
        "torch": Maybe(Schema(dict.fromkeys(("version", "cuda", "commit"), Maybe(_TEXT)), extra=ALLOW_EXTRA)),
        "toolkit": Maybe(dict),
        "stock": bool,
        "archs": [Match(r"[1-9][0-9]?\.[0-9][af]?(\+PTX)?$")],
        "modules": {Match("[^\0]+$"): bool},
        "inputs": _INPUTS,
        "compiled": Maybe([_TEXT]),
        "config_settings": Maybe([_TEXT]),
        "ports": Maybe([_TEXT]),
        "patches": Maybe([Schema({"file": _TEXT, "sha256": _TEXT}, required=True, extra=ALLOW_EXTRA)]),
    }
)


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
    #: What the build looked at besides its source. None for upstream's wheel, and in a receipt without this key.
    inputs: Inputs | None = None
    #: The base names of the native files that the build made and did not only copy. None if that is not known.
    compiled: list[str] | None = None
    #: The porting rules that the build needed.
    ports: list[str] | None = None
    #: The `file` and the `sha256` of each of the user's patches.
    patches: list[dict[str, str]] | None = None
    #: What `build --label` added to the local part of the wheel's version.
    label: str | None = None
    #: What the build backend was given, each as KEY=VALUE.
    config_settings: list[str] | None = None

    @property
    def is_bundled(self) -> bool:
        """Whether the source ships with extinstall, so that its recorded location may have moved."""
        return self.source.get("kind") == "folder" and bool(self.source.get("upstream"))

    @property
    def is_editable(self) -> bool:
        return bool(self.source.get("editable"))

    @property
    def is_upstreams_wheel(self) -> bool:
        """Whether upstream built the wheel, and extinstall only downloaded it."""
        return bool(self.source.get("upstream_wheel"))

    def was_built_from(self, digest: str | None) -> bool:
        """Whether this is the digest of its source, or of the wheel that it was installed from."""
        return digest is not None and digest in (self.source.get("digest"), self.source.get("wheel"))

    def without_sources(self) -> Receipt:
        """The receipt with only its compiled files. In an editable install, the user may edit all others."""
        return replace(self, files={name: digest for name, digest in self.files.items() if is_library(name)})

    def to_bytes(self) -> bytes:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=1).encode()

    def origin(self) -> tuple[str, str | None]:
        """The package argument and the --source that name the same source again, so that a fork stays a fork."""
        source = self.source
        if source.get("kind") == "index":
            name = self.recipe or re.split(r"[^\w.-]", str(source.get("location")))[0]
            return f"{name}=={source.get('version')}", None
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
        """The command line that repeats this build."""
        target, source = self.origin()
        words = [target, *(["--source", source] if source else [])]
        words += ["-e"] if self.is_editable else []
        words += [f"--patch={item['file']}" for item in self.patches or ()]
        words += [f"--{name}" for name in self.features]
        words += [f"--build-option={flag}" for flag in self.build_options]
        words += [f"--config-settings={item}" for item in self.config_settings or ()]
        words += [f"--env={name}={value}" for name, value in self.env.items()]
        words += [f"--expect={name}" for name in self.expect]
        words += ["--arch", ",".join(self.archs)] if self.archs else []
        return shlex.join(["extinstall", *words, "--python", str(python)])


def read_receipt(dist_info: Path) -> Receipt | None:
    """The receipt in a dist-info folder; None if there is none. Raises ValueError if it cannot be used."""
    path = dist_info / FILE_NAME
    if not path.is_file():
        return None
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {_MAX_BYTES // 10**6} MB")
        return parse_receipt(path.read_bytes())
    except OSError as error:
        raise ValueError(error.strerror) from error


def parse_receipt(data: bytes) -> Receipt:
    """Parse a receipt's JSON, ignoring keys that a later extinstall added. Raises ValueError if it is unusable."""
    try:
        document = json.loads(data)
    except RecursionError:
        raise ValueError("its values are nested too deeply") from None
    if not isinstance(document, dict) or type(document.get("format")) is not int or document["format"] < 1:
        raise ValueError("it has no format number")
    if document["format"] > FORMAT:
        raise ValueError(f"it has format {document['format']}, which needs a newer extinstall")
    try:
        return Receipt(**validate(_SCHEMA, {item.name: document.get(item.name) for item in fields(Receipt)}))
    except SchemaError as error:
        raise ValueError(f"its '{error.keys[0]}' is missing, or holds a value that it cannot have") from error


def parse_inputs(value: object) -> Inputs | None:
    """Check the `inputs` of a cache entry. Raises ValueError if they are unusable."""
    inputs: Inputs | None = validate(Schema(_INPUTS), value)
    return inputs


def hashes_in(wheel: Path) -> dict[str, str]:
    """The sha256 of each file in a wheel, except for .pyc files and those in .dist-info and .data."""
    hashes = {}
    with zipfile.ZipFile(wheel) as bundle:
        for name in bundle.namelist():
            if not name.endswith(("/", ".pyc")) and not name.partition("/")[0].endswith((".dist-info", ".data")):
                with bundle.open(name) as stream:
                    hashes[name] = stream_hash(stream)
    return hashes


def add_receipt(wheel: Path, receipt: Receipt, destination: Path, compress: bool = True) -> None:
    """Copy `wheel` with the receipt in its dist-info and its RECORD, so that `pip uninstall` removes it."""
    copy_wheel(wheel, destination, {f"{info_folder(wheel)}/{FILE_NAME}": receipt.to_bytes()}, compress)


def is_library(name: str) -> bool:
    return re.search(r"\.so(\.\d+)*$", name) is not None
