"""Find files on the package index, with the settings of the target's pip and those of uv."""

from __future__ import annotations

import ast
import contextlib
import os
import re
import sys
import zipfile
from email.parser import BytesHeaderParser
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Iterator, Mapping

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from extinstall._util import process
from extinstall._util.archive import reading
from extinstall._util.files import absolute_path
from extinstall._util.network import (
    NETWORK_FIX,
    PIP_CONFIG_FIX,
    Artifact,
    Network,
    Transient,
    as_url,
    link_hash,
    pip_variable,
)
from extinstall._util.storage import cache_dir
from extinstall.environment.distributions import project_of
from extinstall.environment.local_index import serving
from extinstall.environment.model import READ_ONLY, Environment
from extinstall.environment.routing import NotOnAnIndex, Router, logged_warnings, read_page
from extinstall.environment.uv_settings import UvSettings, read_uv_settings
from extinstall.model.label import is_labelled, is_labelled_for
from extinstall.model.versions import release
from extinstall.reporting import CannotBuild, Reporter, StepFailed, UsageError

_ALIASES = {"default-timeout": "timeout", "pypi-url": "index-url"}
#: The settings that hold several values. As in pip, the command line's add to the configured ones.
_LISTS = ("extra-index-url", "find-links", "trusted-host")


class Index(Network):
    """The package index and the other places where the target's pip would look, or uv if it has settings."""

    def __init__(
        self, target: Environment, offline: bool, reporter: Reporter, given: Mapping[str, str] | None = None
    ) -> None:
        """`given` has the command line's index options, as `RunOptions.pip_settings` does."""
        super().__init__(partial(_pip_settings, target, given or {}), offline, reporter)
        self.target, self._given = target, given or {}

    @cached_property
    def _uv(self) -> UvSettings:
        return read_uv_settings(self.target.markers)

    @cached_property
    def router(self) -> Router | None:
        """None if pip's settings alone say where to look."""
        is_routed = self._uv.differs_from_pip and not self.is_on("no-index")
        return Router(self._uv, self, self._given) if is_routed else None

    @property
    def may_prefer_cache(self) -> bool:
        """Whether to try cached downloads before the network. Not with uv's indexes, where a file's origin matters."""
        return not (self.offline or self._uv.indexes)

    @property
    def login_urls(self) -> list[str]:
        return [*super().login_urls, *(index.url for index in self._uv.indexes), *self._uv.find_links]

    @property
    def trusted_hosts(self) -> list[str]:
        """Includes the hosts of uv's http:// indexes: uv uses those as they are, while pip must be told to."""
        urls = (*(index.url for index in self._uv.indexes), *self._uv.find_links)
        hosts = (*self._uv.insecure_hosts, *(url for url in urls if url.startswith("http://")))
        return [*super().trusted_hosts, *(re.sub(r"^\w+://([^/]*@)?|/.*", "", host) for host in hosts)]

    @property
    def own_links(self) -> list[str]:
        """The user's find-links, for a lookup that asks no index. Those on the network count only under --no-index."""
        links = [*self.settings.get("find-links", "").split(), *self._uv.find_links]
        remote = [link for link in links if link.startswith("http")] if self._no_index and not self.offline else []
        links += [index.url for index in self._uv.indexes if index.flat and not index.explicit]
        return [*(link for link in links if not link.startswith("http")), *remote]

    def may_use_cached(self, name: str) -> bool:
        """False if --no-index is on and `own_links` hold this project: a cached download may be an index's namesake."""
        return not (self._no_index and canonicalize_name(name) in self._linked_projects)

    @property
    def _no_index(self) -> bool:
        return self.is_on("no-index") or self._uv.no_index

    @cached_property
    def _linked_projects(self) -> set[str]:
        return {project_of(file.filename) for link in self.own_links for file in read_page(self, link, flat=True)[0]}

    @contextlib.contextmanager
    def for_pip(self, env: process.Variables, offline: bool) -> Iterator[process.Variables]:
        """Yield `env`, changed so that a pip within the block finds only what uv would."""
        if offline or self.router is None:
            yield env
            return
        # No variable can unset what pip's files say. So they are switched off, and the rest of them goes by variables.
        settings = {pip_variable(key): value for key, value in self.settings.items()}
        proxies = {f"{kind}_proxy": self.settings["proxy"] for kind in ("http", "https") if "proxy" in self.settings}
        no_proxy = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        errors: list[Exception] = []
        with serving(self.router, errors) as url:
            yield {
                **settings,
                **env,
                **dict.fromkeys(("PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_PYPI_URL", "PIP_PROXY")),
                **proxies,
                "no_proxy": ",".join(filter(None, ["127.0.0.1", no_proxy])),
                "PIP_CONFIG_FILE": os.devnull,
                "PIP_INDEX_URL": url,
                "PIP_TRUSTED_HOST": " ".join(self.trusted_hosts),
            }
        for error in errors:  # Even if pip succeeded: it may have fallen back to older versions.
            if not (isinstance(error, NotOnAnIndex) and self.target.version_of(error.name)):
                raise error

    def fetch(self, requirement: Requirement, *, sdist: bool) -> Path:
        artifact = self.find(requirement, sdist=sdist)
        path = self.download(artifact, cache_dir("downloads") / artifact.name)
        if sdist or self.target.runs(_requires_python(path)):
            return path
        # A folder of wheels, and some mirrors, do not say which Pythons a file is for.
        rest = requirement.specifier & f"!={parse_wheel_filename(path.name)[1]}"
        return self.fetch(Requirement(f"{requirement.name}{rest}"), sdist=False)

    def find(self, requirement: Requirement, *, sdist: bool) -> Artifact:
        """The newest sdist or wheel in range for the target's Python. Of labelled wheels, the newest for its torch."""
        what = f"{'sdist' if sdist else 'wheel'} of {requirement} for Python {self.target.python_version}"
        matches = self.retrying(lambda: self._matches(requirement, sdist, what))
        # As in pip, a pre-release only if it is asked for or there is nothing else.
        final = [match for match in matches if not Version(match.version or "0").is_prerelease]
        matches = final if final and not (requirement.specifier.prereleases or self.is_on("pre")) else matches
        if matches and self.target.torch and is_labelled(matches[0].version or "0"):  # A wheel for each torch.
            matches = [x for x in matches if is_labelled_for(x.version or "0", self.target.torch)] or matches
        if matches:
            return Artifact(matches[0].link.url_without_fragment, link_hash(matches[0].link))
        if self.offline:
            raise StepFailed("fetch-failed", f"The cache holds no {what}.", "Run once without --offline.")
        if self.is_on("no-index") or not sdist:
            raise StepFailed("fetch-failed", f"No {what} could be found.", NETWORK_FIX)
        raise CannotBuild(
            "source-version-mismatch",
            f"The package index has no {what}.",
            "Choose another version, or build a git tag: as git+URL@TAG, or for a recipe with --ref TAG.",
        )

    def _places(self, name: str, is_target: bool) -> tuple[list[str], list[str]]:
        """The indexes and the find-links to look for this package in."""
        if self.offline or self.is_on("no-index"):
            cached = [cache_dir("downloads").as_uri()] if self.may_use_cached(name) else []
            return [], [*cached, *self.own_links]
        if self.router is None:
            return self.index_urls, self.settings.get("find-links", "").split()
        places = [place for place in self.router.places(name, is_target) if self.router.files(place, name)]
        return [place.url for place in places if not place.flat], [place.url for place in places if place.flat]

    def _matches(self, requirement: Requirement, sdist: bool, what: str) -> list[Any]:
        from unearth import PackageFinder, TargetPython

        index_urls, find_links = self._places(requirement.name, sdist)
        if not (index_urls or find_links):  # unearth would ask the public index.
            return []
        finder = PackageFinder(
            self.session,
            index_urls=index_urls,
            find_links=find_links,
            target_python=TargetPython(release(self.target.python_version).release),
            no_binary=[requirement.name] if sdist else [],
            only_binary=[] if sdist else [requirement.name],
        )
        matches, failures = [], []
        with logged_warnings() as logged:
            try:
                matches = list(finder.find_matches(requirement, allow_prereleases=self.is_on("pre") or None))
            except Exception as error:  # The HTTP library behind unearth varies with its version.
                failures.append(f"{type(error).__name__}: {error}")
        failures += [record.getMessage() for record in logged if "(404)" not in record.getMessage()]
        if failures and not matches:
            fix = f"{NETWORK_FIX} Or use --source PATH." if sdist else NETWORK_FIX
            raise Transient("fetch-failed", f"The package index could not be asked for a {what}.", fix, failures)
        return matches


def _requires_python(wheel: Path) -> str:
    with reading(wheel), zipfile.ZipFile(wheel) as bundle:
        names = [name for name in bundle.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
        if not names:
            raise ValueError("it has no METADATA")
        return str(BytesHeaderParser().parsebytes(bundle.read(names[0])).get("Requires-Python", ""))


def _pip_settings(target: Environment, given: Mapping[str, str]) -> dict[str, str]:
    """The settings that `pip install` would use in the target, from its files, its variables and then `given`."""
    found = {}
    lines = [line.partition("=") for line in _pip_config_list(target).splitlines()]
    for section in ("global.", "install.", ":env:."):
        for key, value in ((key[len(section) :], value) for key, _, value in lines if key.startswith(section)):
            with contextlib.suppress(ValueError, SyntaxError):
                if text := str(ast.literal_eval(value)):  # pip ignores an empty value: it overrides nothing.
                    found[_ALIASES.get(key, key)] = text
    for key, value in given.items():
        found[key] = f"{found.get(key, '')} {value}".strip() if key in _LISTS else value
    for key in found.keys() & {"find-links", "constraint"}:
        found[key] = " ".join(map(as_url, found[key].split()))
    if "://" not in found.get("proxy", "://"):
        found["proxy"] = f"http://{found['proxy']}"
    for key in found.keys() & {"cert", "client-cert"}:
        found[key] = str(absolute_path(found[key]))
    return found


def _pip_config_list(target: Environment) -> str:
    """Run `pip config list`, or fail: the default index may hold a stranger's package under a private name."""
    env = {**READ_ONLY, "PIP_QUIET": "0"}  # A quiet pip lists nothing.
    pythons = [str(target.python), sys.executable] if target.version_of("pip") else [sys.executable]
    for python in pythons:
        listed = process.run([python, "-m", "pip", "config", "list"], env=env, cwd=Path("/"), timeout=60)
        if listed.ok:
            return listed.stdout
        if "onfiguration file" in listed.stdout + listed.stderr:
            break
    raise UsageError("bad-usage", "pip's configuration cannot be read.", PIP_CONFIG_FIX, listed.tail())
