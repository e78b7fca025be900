"""Downloads, with the proxy, certificate and index settings of the user's pip."""

from __future__ import annotations

import contextlib
import os
import re
import ssl
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Callable, Mapping, TypeVar
from urllib.parse import unquote, urlsplit

from extinstall._util import limits
from extinstall._util.files import absolute_path, atomic_path
from extinstall._util.hashing import file_hash, key_of
from extinstall._util.storage import cache_dir, mark_used
from extinstall.reporting import Reporter, StepFailed, UsageError, redact

T = TypeVar("T")

PIP_CONFIG_FIX = "Correct it. `pip config debug` shows each setting and its file."
NETWORK_FIX = "Check the network and pip's settings (`pip config list`), and try again."
_PIP_KEYS = (
    *("index-url", "extra-index-url", "no-index", "find-links"),
    *("pre", "no-binary", "only-binary", "prefer-binary"),
    *("trusted-host", "cert", "client-cert", "proxy", "timeout", "retries"),
)
#: The values that pip and uv take for "on".
TRUE_WORDS = ("1", "y", "yes", "t", "true", "on")
_RETRY_PAUSES = (0.5, 1, 2)


class NoAnswer(StepFailed):
    """An index could not be asked, so nothing is known of what it has."""


class Transient(NoAnswer):
    """A network failure that is worth retrying."""


@dataclass(frozen=True)
class Artifact:
    url: str
    #: An algorithm and its digest, where the URL or the index gives one.
    hash: tuple[str, str] | None = None
    size: int | None = None

    @property
    def name(self) -> str:
        return re.sub(r"[\x00-\x1f\x7f-\x9f]", "_", Path(unquote(urlsplit(self.url).path)).name)

    @property
    def local(self) -> Path | None:
        """The path of a `file:` URL; None for any other."""
        return Path(unquote(urlsplit(self.url).path)) if self.url.startswith("file:") else None

    @property
    def cached(self) -> Path:
        """Where a download of this URL is kept: apart from the index's files, so that pip never picks it."""
        return cache_dir("archives") / key_of(redact(self.url)) / self.name

    def check(self, path: Path) -> None:
        if self.hash and (digest := file_hash(path, self.hash[0])) != self.hash[1]:
            raise StepFailed(
                "fetch-failed",
                f"{self.url} does not have the hash that it should.",
                "Try again. If it happens again, the file or the mirror has changed.",
                [f"expected {self.hash[0]} {self.hash[1]}", f"got      {self.hash[0]} {digest}"],
            )


class Network:
    def __init__(self, read_settings: Callable[[], Mapping[str, str]], offline: bool, reporter: Reporter) -> None:
        """`read_settings` returns pip's configuration. That starts pip, so it is called only when it is needed."""
        self._read_settings, self.offline, self.reporter = read_settings, offline, reporter

    @cached_property
    def settings(self) -> Mapping[str, str]:
        return self._read_settings()

    @property
    def pip_variables(self) -> dict[str, str]:
        """PIP_* variables that make any pip command look where `pip install` does. `pip wheel` ignores [install]."""
        return {pip_variable(key): self.settings[key] for key in _PIP_KEYS if key in self.settings}

    def is_on(self, setting: str) -> bool:
        return self.settings.get(setting, "").lower() in TRUE_WORDS

    @property
    def index_urls(self) -> list[str]:
        from unearth import PackageFinder

        main = self.settings.get("index-url") or PackageFinder().sources[0]["url"]  # The library's default.
        return [main, *self.settings.get("extra-index-url", "").split()]

    @property
    def login_urls(self) -> list[str]:
        """The URLs whose credentials also serve for the files on their hosts."""
        return self.index_urls

    @property
    def trusted_hosts(self) -> list[str]:
        return self.settings.get("trusted-host", "").split()

    @cached_property
    def session(self) -> Any:
        try:
            return self._new_session()
        except (ValueError, OSError) as error:
            message = "pip's setting for a certificate, a proxy or a timeout cannot be used."
            raise UsageError("bad-usage", message, PIP_CONFIG_FIX, [f"{type(error).__name__}: {error}"]) from error

    def _new_session(self) -> Any:
        from unearth.auth import MultiDomainBasicAuth
        from unearth.fetchers import PyPIClient

        settings = self.settings
        certificates = settings.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
        options: dict[str, Any] = {"proxy": settings["proxy"]} if settings.get("proxy") else {}
        if certificates or settings.get("client-cert"):
            where = {"capath" if os.path.isdir(certificates) else "cafile": certificates} if certificates else {}
            options["verify"] = ssl.create_default_context(**where)  # type: ignore[arg-type]
            if settings.get("client-cert"):
                options["verify"].load_cert_chain(settings["client-cert"])
        session = PyPIClient(
            trusted_hosts=self.trusted_hosts,
            timeout=float(settings.get("timeout", 30)),
            headers={"Accept-Encoding": "identity"},
            follow_redirects=True,
            **options,
        )
        session.auth = MultiDomainBasicAuth(prompting=False, index_urls=self.login_urls)
        return session

    def retrying(self, action: Callable[[], T]) -> T:
        """Call `action`, and retry it after a pause for as long as it raises `Transient`, up to three times."""
        for pause in _RETRY_PAUSES:
            try:
                return action()
            except Transient as failure:
                self.reporter.step(f"{failure.finding.message} Trying again.")
                time.sleep(pause)
        return action()

    def size_of(self, artifact: Artifact) -> int | None:
        if artifact.local:
            return artifact.local.stat().st_size
        if artifact.size is not None:
            return artifact.size
        # The HTTP library behind unearth varies with its version, and so do its errors.
        with contextlib.suppress(Exception), self.session.get_stream(artifact.url) as response:
            response.raise_for_status()
            return int(response.headers["content-length"])
        return None

    def download(self, artifact: Artifact, destination: Path) -> Path:
        """Download and check the artifact, and return its path: `destination`, or a local file's own path.

        A partial download, or one with the wrong hash, is never kept.
        """
        cached = destination.is_file() and (self.offline or artifact.hash == ("sha256", file_hash(destination)))
        if artifact.local or cached:
            artifact.check(artifact.local or destination)
            return artifact.local or mark_used(destination)
        if self.offline:
            raise StepFailed("fetch-failed", f"{artifact.url} is not in the cache.", "Run once without --offline.")
        destination.parent.mkdir(exist_ok=True)
        with atomic_path(destination) as partial:
            self.retrying(lambda: self._stream(artifact, partial))
            artifact.check(partial)
        return destination

    def _stream(self, artifact: Artifact, path: Path) -> None:
        session, status = self.session, None
        with path.open("wb") as out:
            try:
                with session.get_stream(artifact.url) as response:
                    status = response.status_code
                    response.raise_for_status()
                    total = int(response.headers.get("content-length") or artifact.size or 0)
                    limits.check_archive(artifact.url, total)
                    # Raw: a server may label a .tar.gz as gzip-encoded, and its hash is of those bytes.
                    for block in response.iter_raw():
                        limits.check_archive(artifact.url, out.tell() + len(block))
                        out.write(block)
                        self.reporter.downloading(artifact.name, out.tell(), total)
            except (OSError, StepFailed):
                raise
            except Exception as error:
                kind = StepFailed if status and 400 <= status < 500 and status != 429 else Transient
                evidence = f"{type(error).__name__}: {error}".splitlines()[:1]
                raise kind("fetch-failed", f"{artifact.url} could not be downloaded.", NETWORK_FIX, evidence) from error


def best_hash(given: Mapping[str, str]) -> tuple[str, str] | None:
    """The (algorithm, digest) in `given` to check a file by: its SHA-256, or else the strongest that pip accepts."""
    known = ("sha256", "sha512", "sha384", "sha224", "sha1", "md5")
    return next(((name, given[name].lower()) for name in known if name in given), None)


def link_hash(link: Any) -> tuple[str, str] | None:
    """The `best_hash` of one of unearth's links."""
    return best_hash({name: values[0] for name, values in (link.hash_option or {}).items()})


def pip_variable(setting: str) -> str:
    return f"PIP_{setting.upper().replace('-', '_')}"


def as_url(link: str) -> str:
    """Turn a path into an absolute URL, since the programs that get it run in other folders. A URL stays as it is."""
    return link if ":" in link.partition("/")[0] else absolute_path(link).as_uri()
