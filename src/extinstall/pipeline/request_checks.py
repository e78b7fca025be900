"""Refuse a request that is wrong as it is written, and say which line it came from."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Iterator, Sequence

from extinstall.model.archs import option_archs
from extinstall.model.patch import Patch
from extinstall.model.request import PackageRequest, RunOptions
from extinstall.model.spec import PackageSpec, parse_spec
from extinstall.plan.features import named_features
from extinstall.reporting import ExtinstallError, UsageError


def check_requests(requests: Sequence[PackageRequest], options: RunOptions) -> None:
    """Raise the usage errors that need neither the target nor a source, so that they come at once."""
    for request in requests:
        if request.marker:  # It may be for another machine, and name a path that this one lacks.
            continue
        with blaming_line(request):
            spec = parse_spec(request)
        if request.editable and not (spec.is_folder or spec.is_repository_url):
            given = request.source or request.spec
            why = "so --ref cannot apply" if request.ref else f"and '{given}' does not name one"
            fix = "Check the source out, and name its folder: extinstall -e ./dir"
            raise UsageError("bad-usage", f"-e uses a folder as it stands, {why}.", fix)
        patches = [Patch.read(name) for name in request.patches]
        if patches and request.editable:
            message = "-e uses a folder as it stands, so a patch cannot apply."
            raise UsageError("bad-usage", message, "Apply it to the folder with `git apply`, or leave -e out.")
        if spec.recipe and spec.location is None and request.ref is None:
            # Only another revision can have features beyond the recipe's, so a typo needs no download.
            named_features(request.features, spec.recipe.features, spec.recipe)
    option_archs(options.arch)


def require_hash(request: PackageRequest, spec: PackageSpec, options: RunOptions) -> None:
    """Where hashes are required, refuse a package without one. Only a path on the command line needs none."""
    location = spec.location
    is_given_path = request.listed_in is None and location is not None and location.is_local
    if options.require_hashes and not (spec.hashes or is_given_path or (location and location.hash)):
        fix = "As in pip, every package needs a line with a --hash once one has it, or with --require-hashes."
        raise UsageError("bad-requirements", f"{request.spec} has no hash.", fix)


@contextlib.contextmanager
def blaming_line(request: PackageRequest) -> Iterator[None]:
    """Say in an error which line of a requirements file it is about."""
    try:
        yield
    except ExtinstallError as error:
        if request.listed_in:
            line = f"{request.listed_in}: {request.spec}"
            error.finding = replace(error.finding, evidence=(*error.finding.evidence, line))
        raise
