"""Choose the host compiler."""

from __future__ import annotations

from extinstall.model.torch import Torch
from extinstall.model.versions import release
from extinstall.reporting import CannotBuild, Finding
from extinstall.toolchain.model import Compiler, Facts, Origin, Toolkit, compiler_folder

#: The major versions of GCC that may be fetched from conda-forge.
_FETCHABLE = range(9, 15)


def choose_compiler(facts: Facts, torch: Torch | None, toolkit: Toolkit | None) -> tuple[Compiler, list[Finding]]:
    """The default compiler if torch and nvcc accept it, else the newest that they do. `torch` is None if unused."""
    oldest, newest = _oldest_gcc(torch), _newest_accepted(facts, toolkit)

    def fits(compiler: Compiler) -> bool:
        too_old = compiler.family == "gcc" and compiler.major < oldest
        both = [(compiler.family, compiler.major), *filter(None, [compiler.other_cc])]
        return not too_old and all(major <= newest.get(family, major) for family, major in both)

    default = next((item for item in facts.compilers if item.origin is Origin.DEFAULT), None)
    if default and fits(default):
        return default, []
    wanted = f"GCC {oldest} to {newest['gcc']}" if "gcc" in newest else f"GCC {oldest} or newer"
    named = [f"{name}={facts.environ[name]}" for name in ("CC", "CXX") if facts.environ.get(name)]
    if default is None and named:
        message = f"The compiler that {' and '.join(named)} names does not run."
        raise CannotBuild("compiler-missing", message, "Correct CC and CXX, or unset them to let extinstall choose.")
    code = "unsupported-compiler" if default else "compiler-missing"
    problem = f"The default compiler is {default}" if default else "The default compiler is missing"
    problem += f", and this build needs {wanted}."

    chosen = max(filter(fits, facts.compilers), key=lambda item: item.major, default=None)
    ceiling = min(newest.get("gcc", _FETCHABLE[-1]), facts.newest_loadable_gcc or _FETCHABLE[-1])
    major = max((number for number in _FETCHABLE if oldest <= number <= ceiling), default=None)
    if chosen is None and major and facts.can_fetch:
        programs = compiler_folder(facts.cache, major) / "bin"
        chosen = Compiler((str(programs / "g++"),), (str(programs / "gcc"),), "gcc", major, Origin.TO_FETCH)
    if chosen is None:
        suggested = major or newest.get("gcc", oldest)
        fix = f"Install one, as with `apt-get install g++-{suggested}` or `dnf install gcc-toolset-{suggested}`."
        if major:
            fix = f"Without --offline and --cuda-home, one is fetched. Or: {fix}"
        raise CannotBuild(code, problem, fix)
    to_fetch = chosen.origin is Origin.TO_FETCH
    instead = f"{chosen} is to be fetched" if to_fetch else f"It uses {chosen} from {chosen.root}"
    return chosen, [Finding(code, f"{problem} {instead}.", severity="note")]


def _oldest_gcc(torch: Torch | None) -> int:
    """The oldest GCC for this torch, whose headers need C++17 from 2.1 and C++20 from 2.13."""
    version = release(torch.version if torch else "0")
    return next(gcc for since, gcc in (("2.13", 10), ("2.1", 9), ("0", 4)) if version >= release(since))


def _newest_accepted(facts: Facts, toolkit: Toolkit | None) -> dict[str, int]:
    """The newest major version of "gcc" and of "clang" that nvcc and torch accept. A family left out has no limit."""
    if toolkit is None:
        return {}
    nvcc_flags = " ".join(facts.environ.get(name, "") for name in ("NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS"))
    limits = {} if "allow-unsupported-compiler" in nvcc_flags else dict(toolkit.newest_compilers)
    if facts.target.torch and (by_torch := facts.target.torch.gcc_limits.get(toolkit.version)):
        limits["gcc"] = min(by_torch, limits.get("gcc", by_torch))
    return limits
