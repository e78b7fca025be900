from dataclasses import replace
from pathlib import Path

import pytest

from extinstall.model.torch import Torch
from extinstall.reporting import CannotBuild
from extinstall.toolchain.choose_compiler import choose_compiler
from extinstall.toolchain.model import Compiler, Origin, Toolkit
from support import planning

TOOLKIT = Toolkit(Path("nvcc"), "12.4", "PATH", newest_compilers={"gcc": 13, "clang": 17})


def choose(default, *others, torch="2.5.0", **changes):
    compilers = [Compiler((f"g++-{major}",), (), "gcc", major, "elsewhere") for major in others]
    if default:
        compilers.insert(0, Compiler(("c++",), ("cc",), default[0], default[1], Origin.DEFAULT))
    facts = {"newest_loadable_gcc": 14, "can_fetch": True, **changes}
    compiler, _ = choose_compiler(planning.facts(compilers=compilers, **facts), Torch(torch, "12.4", Path()), TOOLKIT)
    return compiler.major, compiler.origin


def test_the_default_stays_if_both_accept_it():
    assert choose(("gcc", 11), 13) == (11, Origin.DEFAULT)
    assert choose(("clang", 17)) == (17, Origin.DEFAULT)
    assert choose(("gcc", 14), environ={"NVCC_APPEND_FLAGS": "-allow-unsupported-compiler"}) == (14, Origin.DEFAULT)


def test_otherwise_the_newest_installed_one_that_they_do():
    assert choose(("gcc", 14), 9, 12, 15) == (12, "elsewhere")
    assert choose(("gcc", 9), 11, torch="2.14.1") == (11, "elsewhere")
    assert choose(("gcc", 13), 12, target=planning.target(replace(planning.TORCH, gcc_limits={"12.4": 12}))) == (
        12,
        "elsewhere",
    )


def test_the_c_compiler_must_fit_too():
    mixed = Compiler(("c++",), ("cc",), "gcc", 12, Origin.DEFAULT, other_cc=("gcc", 16))
    facts = planning.facts(compilers=(mixed,), newest_loadable_gcc=12, can_fetch=True)

    assert choose_compiler(facts, None, TOOLKIT)[0].origin is Origin.TO_FETCH


def test_a_fetched_one_is_no_newer_than_this_machine_can_load():
    assert choose(("gcc", 14)) == (13, Origin.TO_FETCH)
    assert choose(None, newest_loadable_gcc=11) == (11, Origin.TO_FETCH)


@pytest.mark.parametrize(
    ("default", "changes", "code"),
    [
        (("gcc", 14), {"can_fetch": False}, "unsupported-compiler"),
        (("gcc", 8), {"newest_loadable_gcc": 8}, "unsupported-compiler"),
        (None, {"can_fetch": False}, "compiler-missing"),
        (None, {"environ": {"CXX": "typo"}}, "compiler-missing"),
    ],
)
def test_refusals(default, changes, code):
    with pytest.raises(CannotBuild) as raised:
        choose(default, **changes)

    assert raised.value.finding.code == code
