"""Decide which index a package's name is taken from, by uv's rules: its pin, or else the first index that has it."""

from __future__ import annotations

import contextlib
import logging
import re
import sys
from dataclasses import dataclass, field
from logging.handlers import BufferingHandler
from typing import Any, Iterator, Mapping
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name

from extinstall._util.network import Artifact, Network, NoAnswer, Transient
from extinstall.environment.uv_settings import UvIndex, UvSettings, UvSource
from extinstall.model.recipe_lookup import recipe_for
from extinstall.reporting import CannotBuild, UsageError, without_login

_LOGIN_FIX = "Give its login as UV_INDEX_<NAME>_USERNAME and UV_INDEX_<NAME>_PASSWORD, or in ~/.netrc."


class NotOnAnIndex(CannotBuild):
    """The project takes this package from git, a path or a URL, so an index's package of that name is another one."""

    def __init__(self, name: str, source: UvSource) -> None:
        message = f"{name} is needed, and {source.place} takes it from another place than an index."
        super().__init__("fetch-failed", message, "Install it first, with `uv sync`; or name its path or URL.")
        self.name = name


@dataclass(frozen=True)
class Router:
    uv: UvSettings
    network: Network
    #: The command line's index options.
    given: Mapping[str, str]
    _listed: dict[str, list[Any]] = field(default_factory=dict)

    def places(self, name: str, is_target: bool = False) -> list[UvIndex]:
        """The indexes and the flat places to take the package from.

        With `is_target`, extinstall is to build it. The project's source for it may then be that very build: a wrapper,
        or a wheel of a recipe's.
        """
        name = canonicalize_name(name)
        sources = self.uv.sources.get(name, ())
        for source in sources:
            may_be_ours = is_target and (source.is_wrapper or recipe_for(name))
            if (source.is_wrapper or source.index is None) and not may_be_ours:
                raise NotOnAnIndex(name, source)
        if pinned := [self._named(source) for source in sources if source.index]:
            return pinned
        links = [*self.uv.find_links, *self.network.settings.get("find-links", "").split()]
        flat, ranks = [UvIndex(link, flat=True) for link in links], self._ranks()
        if self.uv.searches_all:
            return [*flat, *(index for rank in ranks for index in rank)]
        first = next((rank for rank in ranks[:-1] if any(self.files(index, name) for index in rank)), None)
        return [*flat, *(first or (ranks[-1] if ranks else ()))]

    def files(self, index: UvIndex, name: str) -> list[Any]:
        """The links to the package's files there. Raises if it cannot be asked: the next index must not stand in."""
        name = canonicalize_name(name)
        page = index.url if index.flat else f"{index.url.rstrip('/')}/{name}/"
        if page not in self._listed:
            self._listed[page] = self.network.retrying(lambda: self._links(index, page, name))
        return [x for x in self._listed[page] if re.match(rf"{name}-v?\d", canonicalize_name(x.filename))]

    def _ranks(self) -> list[list[UvIndex]]:
        """The indexes in the order of asking. Those of one rank count as one, as all of pip's do."""
        uv, pip = self.uv, self.network.settings
        if uv.no_index:
            return []
        ranks = [[index] for index in uv.indexes if not (index.explicit or index.default)]
        main, *extra = map(UvIndex, self.network.index_urls)
        default = next((index for index in uv.indexes if index.default), None)
        if default is None or "index-url" in self.given:
            return [*ranks, [main, *extra]]
        last = [] if default.explicit else [default]
        if default.is_general and not uv.is_uv_project:  # A mirror for uv must not displace a private index for pip.
            return [*ranks, [*([main] if "index-url" in pip else last), *extra]]
        return [*ranks, *([UvIndex(url)] for url in self.given.get("extra-index-url", "").split()), last]

    def _named(self, source: UvSource) -> UvIndex:
        for index in (index for index in self.uv.indexes if index.name == source.index):
            return index
        message = f"{source.place}: There is no index named '{source.index}'."
        raise UsageError("bad-config", message, "Declare it as [[tool.uv.index]], with that name.")

    def _links(self, index: UvIndex, page: str, name: str) -> list[Any]:
        from unearth.utils import get_netrc_auth

        problem = f"The index {without_login(index.url)} could not be asked for {name}."
        if index.needs_login and not ("@" in urlsplit(index.url).netloc or get_netrc_auth(index.url)):
            raise NoAnswer("fetch-failed", problem, _LOGIN_FIX, ['It has authenticate = "always", and no login.'])
        folder = Artifact(index.url).local
        if folder and not folder.exists() and (index in self.uv.indexes or index.url in self.uv.find_links):
            raise NoAnswer("fetch-failed", problem, "Correct its path.", [f"{folder} does not exist."])
        links, failure = read_page(self.network, page, index.flat)
        status = int(found[1]) if (found := re.search(r"\((\d{3})\)", failure)) else None
        if not failure or status in (404, *index.ignored_statuses):
            return links
        # An index in a bucket answers 403 for a name that it lacks, though anyone may read its list of names.
        if status == 403 and not index.flat and not read_page(self.network, f"{index.url.rstrip('/')}/", False)[1]:
            return []
        if status in (401, 403):
            raise NoAnswer("fetch-failed", problem, _LOGIN_FIX, [failure])
        raise Transient("fetch-failed", problem, "Check the network and uv's settings, and try again.", [failure])


def read_page(network: Network, page: str, flat: bool) -> tuple[list[Any], str]:
    """The links on a page or in a `flat` folder, and why it could not be read."""
    from unearth.collector import collect_links_from_location
    from unearth.link import Link

    session = network.session
    with logged_warnings() as logged:
        try:
            links = list(collect_links_from_location(session, Link(page), expand=flat))
        except Exception as error:  # The HTTP library behind unearth varies with its version.
            return [], f"{type(error).__name__}: {error}"
    return links, logged[-1].getMessage() if logged else ""


@contextlib.contextmanager
def logged_warnings() -> Iterator[list[logging.LogRecord]]:
    """Collect the failures that unearth only logs, so that a broken index is not mistaken for one without the file."""
    logger, handler = logging.getLogger("unearth"), BufferingHandler(capacity=sys.maxsize)
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
