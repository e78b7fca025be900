"""Give each `-e git+URL` a clone where pip would put it, and install from that folder."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Iterator, Sequence
from urllib.parse import quote

from extinstall.environment.constraints import applies
from extinstall.model.request import PackageRequest
from extinstall.model.spec import PackageSpec, egg_of, parse_spec
from extinstall.pipeline.context import Context
from extinstall.pipeline.request_checks import blaming_line
from extinstall.source.clone import clone
from extinstall.source.project import project_name
from extinstall.source.submodules import fetch_submodules


@contextlib.contextmanager
def with_clones(requests: Sequence[PackageRequest], context: Context) -> Iterator[list[PackageRequest]]:
    """The requests, with a folder in place of each editable URL. If the block raises, new clones are removed."""
    with contextlib.ExitStack() as undo:
        yield [_cloned(item, context, undo) if _needs_clone(item, context) else item for item in requests]
        undo.pop_all()


def _needs_clone(request: PackageRequest, context: Context) -> bool:
    return request.editable and applies(request, context.target) and parse_spec(request).is_repository_url


def _cloned(request: PackageRequest, context: Context, undo: contextlib.ExitStack) -> PackageRequest:
    spec, options = parse_spec(request), context.options
    assert spec.location is not None
    in_venv = context.target.prefix / "src" if (context.target.prefix / "pyvenv.cfg").is_file() else "src"
    folder = Path(os.path.abspath(options.src or in_venv), _folder_name(request, spec))
    is_new = not os.path.lexists(folder)
    if is_new:
        if not folder.parent.exists():
            undo.callback(_remove_if_empty, folder.parent)
        undo.callback(shutil.rmtree, folder, ignore_errors=True)
    context.reporter.step(f"{'Cloning' if is_new else 'Updating'} {spec.location} in {folder}")
    with blaming_line(request):
        clone(spec.location, folder, options.offline)
        if spec.recipe is None:  # A recipe names those that a build needs.
            fetch_submodules(folder, options.offline)
    inner = spec.location.subdirectory
    url = folder.as_uri() + (f"#subdirectory={quote(inner)}" if inner else "")
    text = f"{spec.name}{spec.extras_suffix} @ {url}" if spec.name else url + spec.extras_suffix
    return replace(request, spec=text, source=None, ref=None)


def _folder_name(request: PackageRequest, spec: PackageSpec) -> str:
    assert spec.location is not None
    repository = re.sub(r"\.git$", "", re.split("[/:]", spec.location.where.rstrip("/"))[-1])
    return project_name(spec.name or getattr(egg_of(request.spec), "name", repository)) or "source"


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
