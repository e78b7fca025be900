import re

import pytest

from extinstall.diagnose.explain import explain
from extinstall.diagnose.logs.lines import blocks
from extinstall.diagnose.logs.prefilter import branches_of
from extinstall.diagnose.logs.scan import scan
from extinstall.diagnose.logs.signatures import catalogue
from support.logs import LOGS


def codes(text):
    return [finding.code for finding in explain(text)]


def expected(title):
    return [code for code in [title.partition(":")[0]] if code != "none"]


@pytest.mark.parametrize("title", LOGS)
def test_the_root_cause_comes_first(title):
    findings = explain(LOGS[title])

    assert [finding.code for finding in findings[:1]] == expected(title)
    assert all(finding.evidence and finding.fix and "{" not in finding.message for finding in findings)


@pytest.mark.parametrize("title", LOGS)
def test_a_narrow_terminal_changes_nothing(title):
    wrapped = re.sub(r"(.{60})(?=.)", "\\1\n", LOGS[title])

    assert codes(wrapped)[:1] == expected(title)


def test_every_cause_has_a_log():
    tested = {code for title in LOGS for code in expected(title)}

    assert {signature.code for signature in catalogue().signatures} - tested == {"build-failed"}


def test_every_signature_matches_a_log():
    matched = {hit.signature for log in LOGS.values() for hit in scan(blocks([log])).hits}

    assert [signature.patterns[0].source for signature in catalogue().signatures if signature not in matched] == []


def test_a_later_traceback_does_not_name_the_package():
    (finding,) = explain("No module named '_ext'\n  File \"/e/site-packages/webapp/routes.py\", line 9, in run\n")

    assert "webapp" not in finding.message + finding.fix


def test_every_signature_is_well_formed():
    known = {
        "own",
        "verifying",
        "extension",
        "checkout",
        *(signature.code for signature in (*catalogue().signatures, *catalogue().facts)),
    }
    for signature in (*catalogue().signatures, *catalogue().facts):
        assert known >= {*signature.when, *signature.unless}
        assert all(pattern.regex for pattern in (*signature.near, *signature.not_near))
        for pattern in signature.patterns:
            assert branches_of(pattern), f"no literal to look for in {pattern.source}"
            assert not re.search(r"\{\d*,\}", pattern.source)


def test_a_symbol_is_demangled_even_if_it_was_wrapped():
    (finding,) = explain("ImportError: /e/monai/_C.so: undefined symbol: _ZN2at4tan\nhERKNS_6TensorE\nDone")

    assert "demangled: at::tanh(at::Tensor const&)" in finding.evidence


def test_one_finding_for_each_code_and_consequences_last():
    log = "ModuleNotFoundError: No module named 'amp_C'\n" + 2 * "a.cu:1:1: fatal error: cuda.h: No such file\n"

    assert codes(log) == ["missing-cuda-header", "python-only"]


def test_a_later_success_does_not_hide_a_build_that_failed():
    error, success = "/usr/bin/ld: cannot find -lcudart\n", "Successfully installed six-1.16.0\n"

    assert codes(error + success) == []
    assert codes(error + "ERROR: Failed building wheel for x\n" + success) == ["missing-cuda-library"]
    assert codes(error + success + error) == ["missing-cuda-library"]


def test_evidence_is_short_and_safe_to_print():
    (finding,) = explain(f"{'x ' * 900}https://me:secret@example.org \x07 No space left on device {'y' * 50}")

    assert "No space left" in finding.evidence[0]
    assert len(finding.evidence[0]) < 420
    assert not re.search("secret|\x07", finding.evidence[0])
