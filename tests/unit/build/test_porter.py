import os
from types import SimpleNamespace

import pytest

from extinstall.build.compile.attempts import Tuning
from extinstall.build.compile.call import Call
from extinstall.build.compile.porter import Porter
from extinstall.environment.scripts.build_hook import can_serve, enforce_archs
from extinstall.model.ports import RULES

SETTINGS = {"list": "8.0;9.0", "planned": [[8, 0], [9, 0]], "compilable": [[7, 5], [8, 0], [9, 0]]}


def gencode(*archs):
    return [f"-gencode=arch=compute_{arch.split('_')[1]},code={arch}" for arch in archs]


@pytest.mark.parametrize(
    ("start", "is_ported"),
    [("", True), ("#define SIZE 4", True), ("#undef NDEBUG", False), ("#define _GNU_SOURCE", False)],
)
def test_no_header_goes_ahead_of_a_macro_that_it_may_ask_about(tmp_path, start, is_ported):
    (tmp_path / "a.cpp").write_text(f"{start}\n#include <vector>\n#undef NDEBUG\n")
    porter, call = Porter(tree=tmp_path, folder=tmp_path / "ports"), Call(("c++",), ("-c", "a.cpp"), tmp_path, False)

    ported = porter.apply(call, [next(RULES["standard-headers"].parts())])

    assert ("-include" in ported.arguments) == is_ported


@pytest.mark.parametrize(
    ("is_nvcc", "given", "raised"),
    [
        (False, "-std=gnu++17 -Ic++17", "-std=gnu++20 -Ic++17"),
        (False, "-std=c++1z", "-std=c++20"),
        (False, "-O2", "-std=gnu++20 -O2"),
        (True, "--std c++14", "--std c++20"),
        (True, "-O2", "-std=c++20 -O2"),
    ],
)
def test_a_raised_standard_keeps_its_dialect(tmp_path, is_nvcc, given, raised):
    call = Call(("compiler",), tuple(given.split()), tmp_path, is_nvcc)

    assert " ".join(Porter(cxx_standard=20).apply(call, [RULES["cxx-standard"]]).arguments) == raised


def test_a_planned_arch_keeps_the_suffix_that_the_command_gave_it(tmp_path):
    tuning = Tuning(tmp_path, gencode("sm_80", "sm_90"), replaces_archs=True)

    (attempt,), _ = tuning.attempts(Call(("nvcc",), (*gencode("sm_70", "sm_90a"), "a.cu"), tmp_path, True))

    assert attempt.command == ["nvcc", "a.cu", *gencode("sm_80", "sm_90a")]


def test_a_planned_arch_keeps_the_suffix_that_the_list_of_setup_py_gave_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "7.0;9.0a")

    def arch_flags():
        return gencode(*(f"sm_{arch}" for arch in os.environ["TORCH_CUDA_ARCH_LIST"].replace(".", "").split(";")))

    builder = SimpleNamespace(_get_cuda_arch_flags=arch_flags)
    enforce_archs(builder, {**SETTINGS, "marker": tmp_path / "marker"})

    assert builder._get_cuda_arch_flags() == gencode("sm_80", "sm_90a")


@pytest.mark.parametrize(
    ("archs", "serves"),
    [(["sm_80", "sm_90a"], True), (["compute_75"], True), (["sm_80"], False), (["sm_70", "sm_80", "sm_90"], False)],
)
def test_a_list_serves_if_nvcc_has_its_archs_and_they_run_on_the_planned_ones(archs, serves):
    assert can_serve(gencode(*archs), SETTINGS) == serves
