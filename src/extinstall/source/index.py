"""Find and download files with the index, proxy and certificate settings of the user's pip."""

from __future__ import annotations

import ast
import contextlib
import logging
import os
import ssl
import sys
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterator

from packaging.requirements import Requirement
from packaging.version import Version

from extinstall import process
from extinstall.errors import CannotBuild, StepFailed
from extinstall.findings import redact
from extinstall.probe.target import READ_ONLY, Target, release
from extinstall.storage import cache_dir, file_sha256, key_of, published

if TYPE_CHECKING:
    from unearth import Link, PackageFinder

_NETWORK_FIX = "Check the network and pip's index settings (`pip config list`), or use --source PATH."


def is_on(value: str | None) -> bool:
    """A pip setting's truth."""
    return (value or "").lower() in ("1", "y", "yes", "t", "true", "on")


class Index:
    def __init__(self, target: Target, offline: bool) -> None:
        self.target = target
        self.offline = offline

    @cached_property
    def settings(self) -> dict[str, str]:
        """pip's configuration as `pip install` would see it in the target."""
        python = self.target.python if self.target.version_of("pip") else sys.executable
        listed = process.run([python, "-m", "pip", "config", "list"], env=READ_ONLY, cwd=Path("/"), timeout=60)
        found = {}
        for section in ("global.", "install.", ":env:."):
            for line in listed.stdout.splitlines():
                key, _, value = line.partition("=")
                if key.startswith(section):
                    with contextlib.suppress(ValueError, SyntaxError):
                        found[key[len(section) :]] = str(ast.literal_eval(value))
        return found

    @property
    def local_links(self) -> list[str]:
        """Where to look without a network: our downloads, and the user's own folders."""
        links = self.settings.get("find-links", "").split()
        return [cache_dir("downloads").as_uri(), *(link for link in links if not link.startswith("http"))]

    def fetch(self, requirement: Requirement, *, sdist: bool, prefer: str | None = None) -> Path:
        """The newest sdist or wheel in range for the target's Python; version `prefer` if it is in range."""
        with _failures() as failures:
            finder = self._finder(requirement.name, sdist)
            try:
                matches = list(finder.find_matches(requirement))
            except Exception as error:  # The HTTP library behind unearth varies with its version.
                raise StepFailed(
                    "fetch-failed",
                    f"The package index could not be asked for {requirement.name}.",
                    _NETWORK_FIX,
                    [f"{type(error).__name__}: {error}"],
                ) from error
        # As in pip, a pre-release only if it is asked for or there is nothing else.
        final = [match for match in matches if not Version(match.version or "0").is_prerelease]
        matches = final if final and not requirement.specifier.prereleases else matches
        if matches:
            link = next((match for match in matches if match.version == prefer), matches[0]).link
            return self._download(link, cache_dir("downloads") / link.filename)
        what = f"{'sdist' if sdist else 'wheel'} of {requirement} for Python {self.target.python_version}"
        if self.offline:
            raise StepFailed("fetch-failed", f"The cache holds no {what}.", "Run once without --offline.")
        if failures or is_on(self.settings.get("no-index")):
            raise StepFailed("fetch-failed", f"No {what} could be fetched.", _NETWORK_FIX, failures)
        raise CannotBuild(
            "source-version-mismatch",
            f"The package index has no {what}.",
            "Choose another version, or build a git tag with --ref TAG.",
        )

    def fetch_url(self, url: str, sha256: str | None) -> Path:
        from unearth import Link

        link = Link(url, hashes={"sha256": sha256} if sha256 else None)
        folder = cache_dir("archives") / key_of(redact(url))
        folder.mkdir(exist_ok=True)
        return self._download(link, folder / Path(link.filename).name)

    def _download(self, link: Link, destination: Path) -> Path:
        expected = (link.hash_option or {}).get("sha256")
        if link.is_file:
            destination = link.file_path
        elif self.offline and not destination.is_file():
            raise StepFailed("fetch-failed", f"{link.url} is not in the cache.", "Run once without --offline.")
        elif not self.offline and not (expected and destination.is_file() and file_sha256(destination) in expected):
            with published(destination) as partial:
                self._stream(link, partial)
                check_hash(partial, expected, link.url)
            return destination
        check_hash(destination, expected, link.url)
        return destination

    def _stream(self, link: Link, path: Path) -> None:
        with path.open("wb") as out:
            try:
                with self._session.get_stream(link.normalized) as response:
                    response.raise_for_status()
                    # Raw: a server may label a .tar.gz as gzip-encoded, and its hash is of those bytes.
                    for block in response.iter_raw():
                        out.write(block)
            except OSError:
                raise
            except Exception as error:
                evidence = f"{type(error).__name__}: {error}".splitlines()[:1]
                raise StepFailed(
                    "fetch-failed", f"{link.url} could not be downloaded.", _NETWORK_FIX, evidence
                ) from error

    @property
    def _index_urls(self) -> list[str]:
        from unearth import PackageFinder

        main = self.settings.get("index-url") or PackageFinder().sources[0]["url"]  # The library's default.
        return [main, *self.settings.get("extra-index-url", "").split()]

    @cached_property
    def _session(self) -> Any:
        from unearth.auth import MultiDomainBasicAuth
        from unearth.fetchers import PyPIClient

        settings = self.settings
        certificates = settings.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE")
        options: dict[str, Any] = {"proxy": settings["proxy"]} if settings.get("proxy") else {}
        if certificates or settings.get("client-cert"):
            where = {"capath" if os.path.isdir(certificates) else "cafile": certificates} if certificates else {}
            options["verify"] = ssl.create_default_context(**where)  # type: ignore[arg-type]
            if settings.get("client-cert"):
                options["verify"].load_cert_chain(settings["client-cert"])
        session = PyPIClient(
            trusted_hosts=settings.get("trusted-host", "").split(),
            timeout=float(settings.get("timeout") or settings.get("default-timeout") or 30),
            headers={"Accept-Encoding": "identity"},
            follow_redirects=True,
            **options,
        )
        session.auth = MultiDomainBasicAuth(prompting=False, index_urls=self._index_urls)
        return session

    def _finder(self, name: str, sdist: bool) -> PackageFinder:
        from unearth import PackageFinder, TargetPython

        no_index = self.offline or is_on(self.settings.get("no-index"))
        return PackageFinder(
            self._session,
            index_urls=[] if no_index else self._index_urls,
            find_links=self.local_links if no_index else self.settings.get("find-links", "").split(),
            target_python=TargetPython(release(self.target.python_version).release),
            no_binary=[name] if sdist else [],
            only_binary=[] if sdist else [name],
        )


def check_hash(path: Path, expected: list[str] | None, origin: str) -> None:
    if expected and file_sha256(path) not in expected:
        raise StepFailed(
            "fetch-failed",
            f"{origin} does not have the hash that it should.",
            "Try again. If it happens again, the file or the mirror has changed.",
            [f"expected sha256 {expected[0]}", f"got      sha256 {file_sha256(path)}"],
        )


@contextlib.contextmanager
def _failures() -> Iterator[list[str]]:
    """unearth only logs an index that fails, which must not be taken for an index without the file."""
    messages: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if "(404)" not in record.getMessage():
                messages.append(record.getMessage())

    logger, handler = logging.getLogger("unearth"), Collector(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield messages
    finally:
        logger.removeHandler(handler)
