"""Lay a wheel out as it would be installed, but under a scratch folder."""

from __future__ import annotations

import configparser
import csv
import os
import shutil
import tempfile
import warnings
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Iterable, Mapping

from extinstall._util.files import files_and_links
from extinstall.environment.distributions import Distribution, wheel_info
from extinstall.environment.model import Environment
from extinstall.reporting import StepFailed

#: What reading a damaged wheel raises, beside installer's own errors.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, configparser.Error, csv.Error),
    *(ValueError, KeyError, AssertionError, FileExistsError),
)


@dataclass(frozen=True)
class StagedWheel:
    #: The scratch folder that stands for `/`, like DESTDIR.
    root: Path
    #: The folders to import from.
    sites: tuple[Path, ...]
    scripts: Path
    distribution: Distribution

    def files(self) -> dict[Path, Path]:
        """Map each file's destination in the target to its staged path."""
        return {self.home_of(path): path for path in files_and_links(self.root)}

    @property
    def installed(self) -> Distribution:
        """The distribution as it will be in the target."""
        return Distribution(self.distribution.name, self.home_of(self.distribution.info))

    def home_of(self, path: Path) -> Path:
        """The destination in the target of a staged path."""
        return Path("/", path.relative_to(self.root))


def stage_wheel(
    wheel: Path, target: Environment, work: Path, metadata: Mapping[str, bytes] | None = None
) -> StagedWheel:
    """Install `wheel` under a new folder in `work`. `metadata` holds extra files for its .dist-info, by name."""
    from installer import install
    from installer.destinations import SchemeDictionaryDestination
    from installer.exceptions import InstallerError
    from installer.records import InvalidRecordEntry
    from installer.sources import WheelFile

    root = Path(tempfile.mkdtemp(prefix="staged-", dir=work))
    try:
        with warnings.catch_warnings(), zipfile.ZipFile(wheel) as bundle:
            source = WheelFile(bundle)
            warnings.simplefilter("ignore")  # About __pycache__ folders in wheels, which it skips.
            for name in bundle.namelist():
                if os.path.isabs(name) or ".." in Path(name).parts:
                    raise ValueError(f"its member {name} leads outside the wheel")
            scheme = {**target.scheme, "headers": os.path.join(target.scheme["headers"], source.distribution)}
            destination = SchemeDictionaryDestination(scheme, str(target.python), "posix", destdir=str(root))
            install(source, destination, {"INSTALLER": b"extinstall\n", **(metadata or {})})
    except (InstallerError, InvalidRecordEntry, *_DAMAGE) as error:
        raise StepFailed(
            "install-failed",
            f"{wheel.name} is not a valid wheel.",
            "Build or download it again.",
            [str(error)],
        ) from error
    return staged_under(root, target)


def staged_under(root: Path, target: Environment) -> StagedWheel:
    """The one package that is installed under `root`, which stands for `/`."""
    sites, scripts = _layout(root, target)
    return StagedWheel(root, sites, scripts, wheel_info(sites)[0])


def stage_together(wheels: Iterable[Path], target: Environment, work: Path) -> tuple[tuple[Path, ...], Path]:
    """Install the wheels into one site-packages under `work`. Returns the folders to import from, and that of scripts.

    A build tool may look for the others beside itself, as scikit-build-core does for their CMake files.
    """
    root = work / "staged"
    for wheel in wheels:
        shutil.copytree(stage_wheel(wheel, target, work).root, root, copy_function=os.replace, dirs_exist_ok=True)
    return _layout(root, target)


def _layout(root: Path, target: Environment) -> tuple[tuple[Path, ...], Path]:
    """The site folders that exist under `root`, and the folder for scripts there."""
    *sites, scripts = (root / Path(target.scheme[key]).relative_to("/") for key in ("platlib", "purelib", "scripts"))
    return tuple(filter(Path.is_dir, dict.fromkeys(sites))), scripts
