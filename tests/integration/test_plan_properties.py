"""The planner and the wheel key, on generated machines. Only the starting facts are probed."""

import shlex
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from extinstall.environment.index import Index
from extinstall.environment.model import Gpu, Torch, probe_environment, release
from extinstall.model.request import Request
from extinstall.model.spec import parse_spec
from extinstall.plan.delivery import choose_delivery
from extinstall.plan.key import wheel_key
from extinstall.plan.model import TO_FETCH
from extinstall.plan.planner import make_plan
from extinstall.reporting.errors import CannotBuild
from extinstall.reporting.reporter import Reporter
from extinstall.source.fetch import fetch_source
from extinstall.toolchain.compilers import DEFAULT, Compiler
from extinstall.toolchain.facts import probe_facts
from extinstall.toolchain.toolkits import Toolkit
from support.environments import Environment
from support.properties import seeded

HEADERS = frozenset({"cuda_runtime_api.h", "cusparse.h", "cublas_v2.h", "cusolverDn.h"})
#: The oldest arch and the newest GCC of each.
CUDAS = {"11.8": ((5, 0), 11), "12.1": ((5, 0), 12), "12.8": ((5, 0), 14), "13.0": ((7, 5), 15)}
GPUS = [(6, 1), (7, 0), (7, 5), (8, 0), (8, 6), (9, 0), (12, 0)]
PIPS = [None, "20.2", "20.3.4", "22.0.4", "22.1", "23.0.1", "23.1", "24.0", "25.2", "25.3", "26.0"]


def toolkit(version):
    oldest, gcc = CUDAS[version]
    known = tuple(gpu for gpu in GPUS[:-1] if gpu >= oldest)
    more = {"system_headers": HEADERS, "capabilities": known, "newest_compilers": {"gcc": gcc}, "build": version}
    return Toolkit(Path(f"/cuda-{version}/bin/nvcc"), version, "PATH", **more)


def compiler(major, origin):
    return Compiler((f"g++-{major}",), (f"gcc-{major}",), "gcc", major, origin, identity=str(major))


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    """Plans the sample. Keywords that describe no machine are the request's."""
    work, asked = tmp_path_factory.mktemp("plans"), Request("sample")
    target = probe_environment(str(Environment(work / "env", python=sys.executable).python), work)
    wanted = parse_spec(asked)
    source = fetch_source(
        wanted, parse_spec(Request(str(wanted.recipe.folder))).location, Index(target, True, Reporter()), work
    )
    real = probe_facts(asked, target, False)

    def make(torch="2.8.0", cuda="12.8", abi=True, nvccs=("12.8",), gccs=(12,), gpus=(), fetch=False, shell=(), **rest):
        root = rest.pop("root", work)
        gpus = tuple(Gpu("GPU", gpu) for gpu in gpus)
        facts = replace(
            real,
            target=replace(target, torch=Torch(torch, cuda, root / "torch", cxx11_abi=abi), gpus=gpus, prefix=root),
            toolkits=tuple(map(toolkit, nvccs)),
            compilers=tuple(compiler(major, "PATH" if at else DEFAULT) for at, major in enumerate(gccs)),
            environ={**dict(shell), **rest.get("env", {})},
            can_fetch=fetch,
        )
        return make_plan(replace(asked, **rest), wanted, replace(source, digest=rest.get("digest", "a")), facts, ())

    return make


machines = st.fixed_dictionaries(
    {
        "torch": st.sampled_from(["2.0.1", "2.4.0a0+f70bd71a48.nv24.06", "2.14.1+cu130"]),
        "cuda": st.sampled_from([*CUDAS, None]),
        "nvccs": st.lists(st.sampled_from(list(CUDAS)), unique=True),
        "gccs": st.lists(st.integers(7, 16), unique=True, max_size=3),
        "gpus": st.lists(st.sampled_from(GPUS), max_size=2),
        "fetch": st.booleans(),
        "features": st.sampled_from([("cuda-ext",), (), ("cpp-ext",)]),
        "allow_minor_mismatch": st.booleans(),
    }
)


@seeded(150)
@given(machines)
def test_a_plan_is_refused_with_a_fix_or_its_tools_fit(plan, machine):
    try:
        made = plan(**machine)
    except CannotBuild as refusal:
        assert refusal.finding.fix
        can_all_be_had = machine["fetch"] and machine["cuda"] in ("12.1", "12.8", "13.0")
        assert not can_all_be_had or refusal.finding.code == "unsupported-arch"
        return

    names = {feature.name for feature in made.features}
    assert "cpp-ext" in names and names >= set(machine["features"])
    assert (
        ("cuda-ext" in names)
        == (made.cuda is not None)
        == bool(machine["cuda"] and machine["features"] != ("cpp-ext",))
    )
    assert machine["fetch"] or not made.toolchain.missing
    assert made.toolchain == plan(**machine).toolchain
    if made.cuda:
        chosen = made.cuda.toolkit
        assert release(chosen.version).major == release(machine["cuda"]).major
        if chosen.version != machine["cuda"]:
            assert machine["allow_minor_mismatch"] and machine["cuda"] not in machine["nvccs"]
            assert "cuda-mismatch" in [finding.code for finding in made.toolchain.findings]
        assert all(any(arch.runs_on(gpu) for arch in made.archs) for gpu in machine["gpus"])
        if chosen.origin != TO_FETCH:
            assert {arch.capability for arch in made.archs} <= set(chosen.capabilities)
            assert made.toolchain.compiler.major <= chosen.newest_compilers["gcc"]


@seeded(150)
@given(
    st.lists(st.text("-=ab '\"$\\", min_size=1, max_size=4), min_size=1, max_size=3),
    st.sampled_from(PIPS),
    st.sampled_from([None, "59.6.0", "63.4", "64", "80"]),
    st.booleans(),
    st.booleans(),
)
def test_every_flag_takes_a_way_that_delivers_it(flags, pip, setuptools, has_pyproject, capped):
    way = choose_delivery(flags, "auto", pip, setuptools, has_pyproject, capped)

    runs = release("26" if way.private_pip else pip)
    values = [word.split("=", 1 if way.via == "global-option" else 2) for word in way.arguments if "=" in word]
    if way.via == "global-option":
        assert not has_pyproject and runs < release("25.3") and [value[1] for value in values] == flags
    elif values[0][1] == "--build-option":
        assert runs >= release("22.1") and way.min_setuptools == "64" and not capped
        assert [shlex.split(value[2]) for value in values] == [flags]
    else:
        assert runs >= release("23.1") and len(values) > 1 and [value[2] for value in values][: len(flags)] == flags


#: Each decides the binaries.
DECISIVE = {
    "torch": ["2.8.0", "2.8.0+cu128", "2.9.0"],
    "abi": [True, False],
    "nvccs": [("12.8",), ("12.1",)],
    "gccs": [(12,), (11,)],
    "arch": ["8.0", "9.0", "8.0;9.0", "8.0+PTX"],
    "digest": ["a", "b"],
    "stock": [False, True],
    "build_options": [(), ("--a", "--b"), ("--a --b",), ("--b", "--a")],
    "env": [{}, {"A": ""}, {"A": "1"}, {"A_TOKEN": "first"}, {"A_TOKEN": "second"}],
    "shell": [{}, {"CFLAGS": "-O1"}, {"CXXFLAGS": "-O1"}, {"NVCC_APPEND_FLAGS": "-O1"}],
}
builds = st.fixed_dictionaries({name: st.sampled_from(values) for name, values in DECISIVE.items()})


@pytest.mark.parametrize("name", DECISIVE)
@seeded(5)
@given(builds)
def test_the_key_changes_with_each_thing_that_decides_the_binaries(plan, name, build):
    keys = {wheel_key(plan(**{**build, name: value}, allow_minor_mismatch=True)) for value in DECISIVE[name]}

    assert len(keys) == len(DECISIVE[name])


@seeded(25)
@given(builds, st.integers(1, 64), st.lists(st.sampled_from(GPUS), max_size=2))
def test_the_key_is_the_same_in_another_environment_and_shell(plan, build, jobs, gpus):
    def key(root, shell, **more):
        shell = {**build["shell"], **shell, "LDFLAGS": f"-L{root}/lib"}
        return wheel_key(plan(**{**build, "shell": shell, **more}, root=Path(root), allow_minor_mismatch=True))

    respelled = ",".join(reversed(build["arch"].split(";")))
    assert key("/a", {}) == key("/b", {"HOME": "/home", "TERM": "dumb"}, jobs=jobs, gpus=gpus, arch=respelled)
