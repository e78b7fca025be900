"""List the host compilers that torch accepts. Whether nvcc works with one is for a proof to show."""

from __future__ import annotations

from extinstall.model.torch import Torch
from extinstall.model.versions import release
from extinstall.reporting import CannotBuild, Finding
from extinstall.toolchain.model import Compiler, Facts, Failure, Origin, Toolkit, compiler_folder

#: The major versions of GCC that may be fetched from conda-forge, newest first.
_FETCHABLE = range(14, 8, -1)
#: If the newest GCC that an nvcc names fails, the one before is fetched too: nvcc 11.5 rejects the headers of GCC 11.4.
_MOST_DOWNLOADS = 2


def candidate_compilers(facts: Facts, torch: Torch | None, toolkit: Toolkit | None) -> list[Compiler]:
    """The default compiler, the others from the newest, and then downloads. `torch` is None if it is unused."""
    default = _default(facts)
    named = [f"{name}={facts.environ[name]}" for name in ("CC", "CXX") if facts.environ.get(name)]
    if default is None and named:
        message = f"The compiler that {' and '.join(named)} names does not run."
        raise CannotBuild("compiler-missing", message, "Correct CC and CXX, or unset them to let extinstall choose.")
    oldest, newest = _oldest_gcc(torch), _newest_for_torch(facts, toolkit)

    def is_accepted(compiler: Compiler) -> bool:
        return compiler.family != "gcc" or oldest <= compiler.major <= (newest or compiler.major)

    here = sorted(filter(is_accepted, facts.compilers), key=lambda item: (item is not default, -item.major))
    fetched = {item.major for item in facts.compilers if item.origin is Origin.CACHE}
    downloads = (_download(major, facts) for major in _fetchable(facts, torch, toolkit) if major not in fetched)
    return [*here, *filter(facts.can_have, downloads)]


def compiler_notes(chosen: Compiler, facts: Facts, torch: Torch | None, toolkit: Toolkit | None) -> list[Finding]:
    """A note that says why `chosen` is not the default compiler."""
    if chosen.origin is Origin.DEFAULT:
        return []
    fault, to_fetch = _fault_of_the_default(facts, torch, toolkit), chosen.origin is Origin.TO_FETCH
    instead = f"{chosen} is to be fetched" if to_fetch else f"It uses {chosen} from {chosen.root}"
    evidence = (*fault.evidence, *_errors_of_the_others(facts, toolkit))
    return [Finding(fault.code, f"{fault.message} {instead}.", evidence=evidence, severity="note")]


def no_compiler(facts: Facts, torch: Torch | None, toolkit: Toolkit | None) -> CannotBuild:
    """The refusal for when no candidate is left."""
    fault = _fault_of_the_default(facts, torch, toolkit)
    fetchable, default = _fetchable(facts, torch, toolkit), _default(facts)
    major = next(iter(fetchable), _newest(facts, toolkit) or _oldest_gcc(torch))
    fix = f"Install one, as with `apt-get install g++-{major}` or `dnf install gcc-toolset-{major}`."
    is_version_fine = default and default.major <= (_newest(facts, toolkit) or default.major)
    if fault.evidence and is_version_fine:
        fix = "If the error is in the system's headers, use a torch with a newer CUDA, or an older distribution."
    if fetchable and not facts.can_fetch:
        fix = f"Without --offline, a compiler with system headers of its own is fetched. Or: {fix}"
    return CannotBuild(fault.code, fault.message, fix, (*fault.evidence, *_errors_of_the_others(facts, toolkit)))


def _fault_of_the_default(facts: Facts, torch: Torch | None, toolkit: Toolkit | None) -> Finding:
    """Why the default compiler is not used. The evidence is the error of its proof, if it had one."""
    default, oldest, newest = _default(facts), _oldest_gcc(torch), _newest(facts, toolkit)
    needs = f"this build needs GCC {oldest} {f'to {newest}' if newest else 'or newer'}"
    if default is None:
        return Finding("compiler-missing", f"The default compiler is missing, and {needs}.")
    errors = tuple(item.error for item in _failures(facts, toolkit) if item.compiler == default)
    why = f"nvcc {toolkit.version} does not compile a kernel with it" if toolkit and errors else needs
    return Finding("unsupported-compiler", f"The default compiler is {default}, and {why}.", evidence=errors)


def _errors_of_the_others(facts: Facts, toolkit: Toolkit | None) -> tuple[str, ...]:
    others = (item for item in _failures(facts, toolkit) if item.compiler != _default(facts))
    return tuple(f"with {item.compiler.cxx[0]}: {item.error}" for item in others)


def _failures(facts: Facts, toolkit: Toolkit | None) -> list[Failure]:
    return [item for item in facts.failures if toolkit and item.nvcc == toolkit.nvcc]


def _default(facts: Facts) -> Compiler | None:
    return next((item for item in facts.compilers if item.origin is Origin.DEFAULT), None)


def _fetchable(facts: Facts, torch: Torch | None, toolkit: Toolkit | None) -> list[int]:
    """The versions of GCC worth fetching: torch and nvcc accept them, and the target can load what they make."""
    newest = min(filter(None, [_newest(facts, toolkit), facts.newest_loadable_gcc, _FETCHABLE[0]]))
    return [major for major in _FETCHABLE if _oldest_gcc(torch) <= major <= newest][:_MOST_DOWNLOADS]


def _download(major: int, facts: Facts) -> Compiler:
    programs = compiler_folder(facts.cache, major) / "bin"
    return Compiler((str(programs / "g++"),), (str(programs / "gcc"),), "gcc", major, Origin.TO_FETCH)


def _oldest_gcc(torch: Torch | None) -> int:
    """The oldest GCC for this torch, whose headers need C++17 from 2.1 and C++20 from 2.13."""
    version = release(torch.version if torch else "0")
    return next(gcc for since, gcc in (("2.13", 10), ("2.1", 9), ("0", 4)) if version >= release(since))


def _newest_for_torch(facts: Facts, toolkit: Toolkit | None) -> int | None:
    """The newest GCC that torch's build helper lets this toolkit work with."""
    return facts.target.torch.gcc_limits.get(toolkit.version) if facts.target.torch and toolkit else None


def _newest(facts: Facts, toolkit: Toolkit | None) -> int | None:
    return min(filter(None, [_newest_for_torch(facts, toolkit), toolkit.newest_gcc]), default=None) if toolkit else None
