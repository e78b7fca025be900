"""How an installed package differs from what is declared and pinned. It needs no network, cache or compiler."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Iterator

from extinstall._util.storage import file_sha256
from extinstall.environment.index import Index
from extinstall.environment.model import Environment
from extinstall.model.archs import option_archs, were_built
from extinstall.model.lock import Pin
from extinstall.model.receipt import Receipt, torch_record
from extinstall.model.recipe import feature_name
from extinstall.operations.members import Member
from extinstall.plan.features import AUTO, is_feature_flag, required_features
from extinstall.reporting.redaction import redact, redact_variable
from extinstall.reporting.reporter import Reporter
from extinstall.source.fetch import fetch_source


def differences(member: Member, pin: Pin, receipt: Receipt, target: Environment, work: Path) -> list[str]:
    """Each is a reason for the pipeline to build it again."""
    found = [*_of_source(member, pin, receipt, target, work), *_of_contents(member, receipt, target)]
    return found if member.is_wheel else [*found, *_of_build(member, receipt, target)]


def _of_source(member: Member, pin: Pin, receipt: Receipt, target: Environment, work: Path) -> Iterator[str]:
    built, location = (receipt.source.get("digest"), receipt.source.get("wheel")), member.wanted.location
    subdirectory = location.subdirectory if location else None
    if member.folder:
        index = Index(target, True, Reporter())
        source = fetch_source(member.wanted, member.folder, index, Path(tempfile.mkdtemp(dir=work)))
        subdirectory = source.location.subdirectory
        if source.digest not in built:
            yield f"it was not built from {member.folder.where} as that is now"
        elif member.request.editable and receipt.source.get("location") != source.to_json()["location"]:
            yield f"it was built from {receipt.source.get('location')}"
    elif pin.digest not in built:
        yield f"it was not built from the pinned source, {pin}"
    elif receipt.source.get("upstream_wheel"):
        yield "it is upstream's wheel, which the lock does not pin"
    elif member.archive and file_sha256(member.archive) != pin.sha256:
        yield f"{member.archive} is no longer the file that was pinned"
    if bool(receipt.source.get("editable")) != member.request.editable:
        yield "it is not editable" if member.request.editable else "it is editable, and is not declared so"
    if not member.is_wheel and receipt.source.get("subdirectory") != subdirectory:
        yield "it was built from another folder of its source"


def _of_contents(member: Member, receipt: Receipt, target: Environment) -> Iterator[str]:
    request, recipe = member.request, member.recipe
    flags = [feature_name(flag) for flag in request.build_options if is_feature_flag(flag, recipe)]
    named = (*request.features, *flags)
    # A wheel has what it has, and must have what is asked for.
    known = (
        required_features(replace(request, features=named), recipe, (), target) if named or not member.is_wheel else []
    )
    due, have = {*known, *(set(named) - recipe.features.keys())} - {AUTO}, set(receipt.features) - {AUTO}
    if due - have:
        yield f"it lacks the features {', '.join(sorted(due - have))}"
    if have - due and not member.is_wheel:
        yield f"it has features that are not declared: {', '.join(sorted(have - due))}"
    if not set(request.expect) <= receipt.modules.keys():
        yield f"it was not built to hold {', '.join(name for name in request.expect if name not in receipt.modules)}"


def _of_build(member: Member, receipt: Receipt, target: Environment) -> Iterator[str]:
    request = member.request
    if receipt.build_options != [redact(flag) for flag in request.build_options]:
        yield f"it was built with other build-options: {' '.join(receipt.build_options) or 'none'}"
    env = {name: redact_variable(name, value) for name, value in request.env.items()}
    if receipt.env != env:
        yield f"its env differs in {', '.join(sorted({name for name, _ in env.items() ^ receipt.env.items()}))}"
    was, now = receipt.torch or {}, target.torch
    if receipt.torch != torch_record(now):
        version = now.version if now else "none"
        other = "another build of it" if was.get("version") == version else version
        yield f"it was built with torch {was.get('version', 'absent')}, and the target has {other}"
    if request.stock and not receipt.stock:
        yield "it was not built with --stock"
    named = option_archs(request.arch or None)
    if receipt.archs and not were_built(named, receipt.archs):
        yield f"it was built for the archs {' '.join(receipt.archs)}"
