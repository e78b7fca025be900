"""Choose a toolkit and a host compiler together, passing over the pairs that have failed their proof."""

from __future__ import annotations

from typing import Iterator, Sequence

from extinstall.model.torch import Torch
from extinstall.reporting import CannotBuild, Finding
from extinstall.toolchain.choose_compiler import candidate_compilers, compiler_notes, no_compiler
from extinstall.toolchain.choose_toolkit import matches, toolkit_findings, with_library_headers
from extinstall.toolchain.headers import supplied_python_headers
from extinstall.toolchain.model import Compiler, Facts, Origin, Toolchain, Toolkit


def choose_tools(toolkits: Sequence[Toolkit], torch: Torch | None, facts: Facts, compiles_cuda: bool) -> Toolchain:
    """The best of `toolkits` with a compiler, or a compiler alone if there are none. The archs are left to choose.

    `torch` is None if the build has no use for it. Some builds run nvcc and yet compile no CUDA.
    """
    toolkit, compiler = _best_pair(toolkits, torch, facts)
    findings = [*_cuda_findings(toolkit, facts), *compiler_notes(compiler, facts, torch, toolkit)]
    headers = None
    if toolkit and torch and compiles_cuda:
        toolkit, headers = with_library_headers(toolkit, facts)
    return Toolchain(
        toolkit=toolkit,
        compiler=compiler,
        findings=tuple(findings),
        needs_proof=toolkit is not None and compiles_cuda,
        library_headers=headers,
        python_headers=supplied_python_headers(facts),
    )


def whole_toolkits(toolkits: Sequence[Toolkit], facts: Facts) -> list[Toolkit]:
    """Those of `toolkits` that no proof has shown to lack a file. Refuses if none is left."""
    incomplete = {item.nvcc for item in facts.failures if item.is_incomplete}
    whole = [item for item in toolkits if item.nvcc not in incomplete]
    if not whole:
        raise _no_whole_toolkit(toolkits[0], facts)
    return whole


def _best_pair(toolkits: Sequence[Toolkit], torch: Torch | None, facts: Facts) -> tuple[Toolkit | None, Compiler]:
    """The pair to try next. Prefers torch's CUDA version, then a local toolkit, then a local compiler.

    So if a complete toolkit fails, another compiler is fetched: a second copy of the toolkit would fail the same way.
    """
    failed = {(item.nvcc, item.compiler) for item in facts.failures}
    choices: Sequence[Toolkit | None] = whole_toolkits(toolkits, facts) if toolkits else [None]
    pairs = [
        (toolkit, compiler)
        for toolkit in choices
        for compiler in candidate_compilers(facts, torch, toolkit)
        if toolkit is None or (toolkit.nvcc, compiler) not in failed
    ]
    if not pairs:
        raise no_compiler(facts, torch, choices[0])

    def cost(pair: tuple[Toolkit | None, Compiler]) -> tuple[bool, ...]:
        toolkit = pair[0]
        is_mismatch = toolkit is not None and not matches(toolkit, facts.target.torch_cuda or "0")
        return (is_mismatch, *(tool is not None and tool.origin is Origin.TO_FETCH for tool in pair))

    return min(pairs, key=cost)


def _cuda_findings(toolkit: Toolkit | None, facts: Facts) -> Iterator[Finding]:
    if toolkit is None:
        return
    yield from toolkit_findings(toolkit, facts)
    for nvcc, error in {item.nvcc: item.error for item in facts.failures if item.is_incomplete}.items():
        yield Finding("nvcc-missing", f"The toolkit of {nvcc} is incomplete, and is not used.", "", (error,), "note")


def _no_whole_toolkit(best: Toolkit, facts: Facts) -> CannotBuild:
    fix = f"Install the whole CUDA {best.version} toolkit, and name its folder with --cuda-home PATH."
    if best.origin is Origin.CACHE:
        fix = f"Delete {best.root}, so that it is fetched again. Or: {fix}"
    elif not any(item.origin is Origin.CACHE for item in facts.toolkits):
        fix = f"Without --offline and --cuda-home, one is fetched. Or: {fix}"
    errors = [f"{item.nvcc}: {item.error}" for item in facts.failures if item.is_incomplete]
    return CannotBuild("nvcc-missing", f"The toolkit in {best.root} is incomplete: it compiles no kernel.", fix, errors)
