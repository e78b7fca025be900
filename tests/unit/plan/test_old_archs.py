"""The default archs give way when a source does not compile for the oldest of them."""

from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest

from extinstall.model.archs import parse_archs
from extinstall.pipeline import old_archs
from extinstall.reporting import StepFailed
from support.planning import TORCH, facts, plan, source, target, toolkit

OF_NVCC = 'kernel.cu(1): error: no operator "+" matches these operands'
MACHINE = facts(
    target=target(replace(TORCH, cuda="11.8", archs=parse_archs("3.7 5.0 6.0 7.0 8.0", "torch"))),
    toolkits=(toolkit("11.8"),),
)


def attempts(needs, error=OF_NVCC, code="build-failed", **asked):
    """The oldest arch of each attempt at a source that `needs` this one, and the warnings. None if it fails."""
    tried, context = [], SimpleNamespace(reporter=mock.Mock())

    def build(made):
        tried.append(made.archs[0].capability[0])
        if tried[-1] < needs:
            raise StepFailed(code, "It failed.", "", [error])

    first = plan(source(words=["FORCE_CUDA"]), MACHINE, features=("cuda-ext",), **asked)
    try:
        with mock.patch.multiple(old_archs, report_plan=mock.DEFAULT, with_fresh_source=lambda made, _: made):
            old_archs.retrying_with_newer_archs(build, first, context)
    except StepFailed:
        assert not context.reporter.finding.called
        return tried, None
    return tried, [call.args[0].code for call in context.reporter.finding.call_args_list]


def test_no_more_is_given_up_than_is_needed():
    assert attempts(3) == ([3], [])
    assert attempts(6) == ([3, 6], ["arch-dropped"])
    assert attempts(7) == ([3, 6, 7], ["arch-dropped"] * 2)
    assert attempts(8) == ([3, 6, 7], None)


def test_a_ptxas_that_is_killed_costs_no_arch():
    assert attempts(7, "nvcc error   : 'ptxas' died due to signal 9 (Kill signal)", "compiler-killed") == ([3], None)


@pytest.mark.parametrize(
    "case", [{"arch": "3.7,7.0"}, {"earlier_archs": ("3.7", "5.0", "6.0")}, {"error": "a.cpp:1:2: error: expected ';'"}]
)
def test_named_or_installed_archs_stay_and_other_errors_are_not_retried(case):
    assert attempts(7, **case) == ([3], None)
