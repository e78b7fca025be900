"""What an install writes down about itself, and whether the one in place is what a plan would make."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, Mapping

from extinstall import __version__
from extinstall.build.model import BuiltWheel
from extinstall.model.archs import were_built
from extinstall.model.receipt import Receipt, hashes_in, torch_record
from extinstall.plan.model import Plan
from extinstall.reporting.redaction import redact, redact_variable, without_login
from extinstall.source.wheel import receipt_in
from extinstall.verify.model import expected_modules


def receipt_of_build(plan: Plan, built: BuiltWheel) -> Receipt:
    modules = expected_modules(plan.features, plan.expects, built.declared)
    receipt = _receipt(plan, modules, hashes_in(built.wheel))
    if built.url:  # No toolkit of ours had a part in it.
        return replace(
            receipt, source={**receipt.source, "upstream_wheel": redact(built.url)}, toolkit=None, via="none"
        )
    carried = receipt_in(plan.source)
    if carried is None:
        return receipt
    # A wheel keeps the story of its build; only what is demanded of it can grow.
    modules = {name: modules.get(name) or carried.modules.get(name, False) for name in {**carried.modules, **modules}}
    source = {**carried.source, "wheel": plan.source.digest}
    return replace(carried, source=source, features=receipt.features, modules=modules)


def _receipt(plan: Plan, modules: Mapping[str, bool], files: Mapping[str, str]) -> Receipt:
    source, request = plan.source, plan.request
    toolkit = plan.cuda.toolkit if plan.cuda else None
    return Receipt(
        extinstall=__version__,
        recipe=None if source.recipe.generic else source.recipe.name,
        source=source.to_json(),
        features=[feature.name for feature in plan.features],
        build_options=[redact(flag) for flag in request.build_options],
        env={name: redact_variable(name, value) for name, value in request.env.items()},
        inherited={name: redact_variable(name, value) for name, value in plan.inherited.items()},
        expect=list(request.expect),
        stock=request.stock,
        python=plan.target.python_version,
        torch=torch_record(plan.target.torch),
        toolkit={"version": toolkit.version, "nvcc": str(toolkit.nvcc)} if toolkit else None,
        archs=[str(arch) for arch in plan.archs],
        via=plan.delivery.via,
        modules=dict(modules),
        files=dict(files),
    )


def is_same_build(receipt: Receipt, plan: Plan) -> bool:
    new = _receipt(plan, receipt.modules, receipt.files)
    if not set(plan.expects) <= set(receipt.modules) or set(receipt.features) != set(new.features):
        return False
    if bool(receipt.source.get("editable")) != plan.request.editable:
        return False
    if plan.request.editable and receipt.source.get("location") != new.source.get("location"):
        return False
    if plan.source.wheel:
        return plan.source.digest in (receipt.source.get("wheel"), receipt.source.get("digest"))
    if receipt.source.get("upstream_wheel") and plan.request.no_binary:
        return False
    # Archs that nobody named need not match: verification shows whether the build suits this machine's GPUs.
    if plan.cuda and plan.cuda.archs_named and not were_built(plan.archs, receipt.archs):
        return False
    return (
        receipt.source.get("digest") == plan.source.digest
        and receipt.source.get("subdirectory") == plan.source.location.subdirectory
        and (receipt.build_options, receipt.env, receipt.torch) == (new.build_options, new.env, new.torch)
        and new.inherited.items() <= receipt.inherited.items()
        and (receipt.stock or not new.stock)
        and (plan.request.cuda_home is None or receipt.toolkit == new.toolkit)
    )


def origin_files(plan: Plan) -> dict[str, bytes]:
    """The dist-info files through which `pip freeze` names the real source, not PyPI's namesake."""
    source, location = plan.source, plan.source.location
    if location.kind == "index":
        return {"REQUESTED": b""}
    url = Path(location.where).as_uri() if location.where.startswith("/") else without_login(location.where)
    origin: dict[str, Any] = {"url": url}
    if location.kind == "git":
        revision = {"requested_revision": location.ref} if location.ref else {}
        origin["vcs_info"] = {"vcs": "git", "commit_id": source.commit, **revision}
    elif location.kind == "archive":
        origin["archive_info"] = {"hash": f"sha256={source.digest}", "hashes": {"sha256": source.digest}}
    else:
        origin["dir_info"] = {}
    if location.subdirectory:
        origin["subdirectory"] = location.subdirectory
    return {"REQUESTED": b"", "direct_url.json": json.dumps(origin).encode()}
