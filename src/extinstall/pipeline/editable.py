"""Turn a verified wheel into an editable install: its modules go into the checkout, and a .pth file leads there."""

from __future__ import annotations

import csv
import json
import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Iterator, Mapping, Sequence

from extinstall._util.wheel_file import record_hash
from extinstall.environment.distributions import Distribution
from extinstall.environment.model import Environment
from extinstall.environment.modules import libraries_by_module, libraries_in
from extinstall.environment.staging import StagedWheel
from extinstall.model.receipt import FILE_NAME, Receipt, is_library
from extinstall.pipeline.checkout_files import choose_checkout_files, digest_after, has_hash
from extinstall.pipeline.overlay import Placement
from extinstall.reporting import Finding, StepFailed
from extinstall.source.listing import list_folder
from extinstall.verify.model import VerifySpec

#: How far below the project's folder its packages are looked for.
_DEPTH = 3


def make_editable(
    package: StagedWheel,
    outputs: Mapping[Path, Path],
    spec: VerifySpec,
    checkout: Path,
    target: Environment,
    work: Path,
) -> Placement:
    """Split a staged wheel between the checkout and site-packages. `spec` is that of an ordinary install.

    `outputs` are the files that the build wrote in its folder, by their places in the checkout.
    """
    assert spec.receipt is not None
    content = _importable(package)
    roots = _source_roots(content, checkout, spec.recipe.name, work)
    places = {file: roots[name.parts[0]] / name for name, file in content.items()}
    earlier = _earlier_receipt(package.distribution.name, target)
    chosen = choose_checkout_files({place: file for file, place in places.items()}, outputs, earlier)

    source = {**spec.receipt.source, "editable": True, "digest": digest_after(chosen.writes, spec.receipt, work)}
    receipt = replace(spec.receipt, source=source, files=chosen.hashes)
    rest = {home: file for home, file in package.files().items() if file not in places}
    staged = _stage({**rest, **chosen.writes}, package, work)
    homes = {top.partition(".")[0]: root for top, root in roots.items()}
    _write_metadata(staged, rest, receipt, checkout, homes)

    moved = {package.home_of(file): place for file, place in places.items()}
    libraries = {name: moved.get(path, path) for name, path in spec.libraries.items()}
    for top, root in homes.items():
        inside = (str(place.relative_to(root)) for place in outputs if root / top in place.parents)
        libraries = {**libraries_by_module(root, inside, target.suffixes), **libraries}
    present = libraries_in({top: root / top for top, root in homes.items()}, target.suffixes)
    dropped = [path for name, path in _earlier_modules(earlier, checkout).items() if name not in libraries]
    outdated = [*_preferred_builds(libraries, target), *dropped]
    foreign = [path for name, path in present.items() if name not in libraries and path not in outdated]
    spec = replace(spec, libraries=libraries, receipt=receipt.without_sources())
    return Placement(staged, spec, outdated, [*chosen.findings, *_foreign_warning(foreign)])


def _importable(package: StagedWheel) -> dict[Path, Path]:
    """The wheel's staged files by their paths in site-packages, without its metadata and its .pth files."""
    files = {file.relative_to(site): file for site in package.sites for file in site.rglob("*") if file.is_file()}
    return {name: file for name, file in files.items() if not name.parts[0].endswith((".dist-info", ".pth"))}


def _source_roots(content: Mapping[Path, Path], checkout: Path, project: str, work: Path) -> dict[str, Path]:
    """The folder of the checkout that each top-level entry of the wheel goes into: the one with its sources.

    An entry without sources, such as a compiled module, goes beside the first that has some.
    """
    folders, roots = list(_folders(checkout, work)), {}
    tops = sorted({name.parts[0] for name in content})
    for top in tops:
        sources = {name: file for name, file in content.items() if name.parts[0] == top and name.suffix == ".py"}
        scores = {folder: _likeness(sources, folder) for folder in folders if os.path.exists(folder / top)}
        best = max(scores, key=lambda folder: (scores[folder], -len(folder.parts)), default=None)
        if best and (any(scores[best]) or not sources):
            roots[top] = best
        elif sources and not top.endswith(".py"):
            message = f"{project}'s package '{top}' is in no folder of that name in {checkout}, so -e cannot use it."
            raise StepFailed("install-failed", message, "Leave -e out. The wheel is in the cache, so that is quick.")
    first = next((root for top, root in roots.items() if not is_library(top)), checkout)
    return {top: first if is_library(top) else roots.get(top, first) for top in tops}


def _folders(checkout: Path, work: Path) -> Iterator[Path]:
    """The checkout and its subfolders that may hold packages: not build output, a dataset, or a package itself."""
    listing = list_folder(checkout, work)
    for folder in (folder for folder in listing.folders if len(folder.parts) <= _DEPTH):
        is_other = any(part.startswith(".") or part in ("build", "dist") for part in folder.parts)
        if not is_other and not any(path / "__init__.py" in listing.files for path in (folder, *folder.parents)[:-1]):
            yield checkout / folder


def _likeness(sources: Mapping[Path, Path], folder: Path) -> tuple[int, int]:
    """How many of the wheel's Python files are in this folder, and how many of those have the same content."""
    there = {folder / name: file for name, file in sources.items() if os.path.isfile(folder / name)}
    return len(there), sum(path.read_bytes() == file.read_bytes() for path, file in there.items())


def _earlier_receipt(name: str, target: Environment) -> Receipt | None:
    receipts = (item.receipt for item in target.own_copies if item.name == name)
    return next((item for item in receipts if item and item.is_editable), None)


def _earlier_modules(earlier: Receipt | None, checkout: Path) -> dict[str, Path]:
    """The modules that our last install compiled into this checkout, as far as they are unchanged."""
    modules, files = (earlier.modules, earlier.files) if earlier else ({}, {})
    return {
        module: Path(name)
        for module in modules
        for name, digest in files.items()
        if is_library(name) and f"/{module.replace('.', '/')}." in name
        if checkout in Path(name).parents and has_hash(Path(name), digest)
    }


def _preferred_builds(libraries: Mapping[str, Path], target: Environment) -> Iterator[Path]:
    """Older builds that would hide the new modules: Python prefers `m.cpython-312-x86_64-linux-gnu.so` to `m.so`."""
    for path in libraries.values():
        stem, suffix = path.name.partition(".")[0], path.name[path.name.index(".") :]
        preferred = target.suffixes[: target.suffixes.index(suffix)] if suffix in target.suffixes else ()
        yield from filter(os.path.lexists, (path.with_name(stem + other) for other in preferred))


def _stage(files: Mapping[Path, Path], package: StagedWheel, work: Path) -> StagedWheel:
    root = Path(tempfile.mkdtemp(prefix="editable-", dir=work))

    def staged(home: Path) -> Path:
        return root / home.relative_to("/")

    for home, file in files.items():
        staged(home).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(file, staged(home), follow_symlinks=False)
    info = Distribution(package.distribution.name, staged(package.installed.info))
    return StagedWheel(root, (info.root,), staged(package.home_of(package.scripts)), info)


def _write_metadata(
    staged: StagedWheel, kept: Mapping[Path, Path], receipt: Receipt, checkout: Path, homes: Mapping[str, Path]
) -> None:
    """Write the .pth file and the dist-info. RECORD lists nothing of the checkout, so `pip uninstall` leaves that."""
    info, site = staged.distribution.info, staged.installed.root
    origin = {"url": checkout.as_uri(), "dir_info": {"editable": True}}
    written = {
        info.parent / f"__editable__.{info.stem}.pth": "".join(f"{root}\n" for root in dict.fromkeys(homes.values())),
        info / "top_level.txt": "".join(f"{name}\n" for name in homes),
        info / "direct_url.json": json.dumps(origin),
        info / FILE_NAME: receipt.to_bytes().decode(),
    }
    for file, text in written.items():
        file.write_bytes(os.fsencode(text))
    rows = [[f"{info.name}/RECORD", "", ""]]
    for file in sorted({*written, *(staged.root / home.relative_to("/") for home in kept)} - {info / "RECORD"}):
        data = file.read_bytes()
        rows.append([os.path.relpath(staged.home_of(file), site), record_hash(data), str(len(data))])
    with (info / "RECORD").open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, lineterminator="\n").writerows(rows)


def _foreign_warning(foreign: Sequence[Path]) -> Iterator[Finding]:
    if foreign:
        message = "The checkout holds other compiled files, which Python can import and which were not verified."
        yield Finding("stale-build", message, "Delete those that you do not need.", (*map(str, foreign),), "warning")
