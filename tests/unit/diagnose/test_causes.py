import re
import shlex
import string

import pytest

from extinstall.diagnose.explain import explain
from extinstall.diagnose.logs.prefilter import branches_of
from extinstall.diagnose.logs.signatures import catalogue
from support import ROOT

_, *PARTS = re.split(r"^=== (.*)\n", (ROOT / "tests/data/logs.txt").read_text("utf-8"), flags=re.M)
LOGS = dict(zip(PARTS[::2], PARTS[1::2]))


def codes(text):
    return [finding.code for finding in explain(text)]


def expected(title):
    return [code for code in [title.partition(":")[0]] if code != "none"]


@pytest.mark.parametrize("title", LOGS)
def test_the_root_cause_comes_first(title):
    findings = explain(LOGS[title])

    assert [finding.code for finding in findings[:1]] == expected(title)
    assert all(finding.evidence and shlex.split(finding.fix) for finding in findings)


@pytest.mark.parametrize("title", LOGS)
def test_a_narrow_terminal_changes_nothing(title):
    wrapped = re.sub(r"(.{60})(?=.)", "\\1\n", LOGS[title])

    assert codes(wrapped)[:1] == expected(title)


def test_every_cause_has_a_log():
    tested = {code for title in LOGS for code in expected(title)}

    assert {signature.code for signature in catalogue().signatures} - tested == {"build-failed"}


def test_every_signature_is_well_formed():
    known = {"own", "verifying", *(signature.code for signature in (*catalogue().signatures, *catalogue().facts))}
    for signature in (*catalogue().signatures, *catalogue().facts):
        texts = signature.message + signature.fix + signature.own_fix
        fields = {field for _, field, _, _ in string.Formatter().parse(texts) if field}
        assert known >= {*signature.when, *signature.unless}
        assert all(pattern.regex for pattern in (*signature.near, *signature.not_near))
        for pattern in signature.patterns:
            assert branches_of(pattern), f"no literal to look for in {pattern.source}"
            assert fields - {"name", "target", "revision", "distribution"} <= set(pattern.regex.groupindex)
            assert not re.search(r"\{\d*,\}", pattern.source)


def test_a_symbol_is_demangled_even_if_it_was_wrapped():
    (finding,) = explain("ImportError: /e/monai/_C.so: undefined symbol: _ZN2at4tan\nhERKNS_6TensorE\nDone")

    assert "demangled: at::tanh(at::Tensor const&)" in finding.evidence
    assert finding.fix == "extinstall repair monai"


def test_the_fix_names_the_package_of_the_innermost_frame():
    outer = '  File "/e/site-packages/monai/nets.py", line 1, in f\n'
    error = "RuntimeError: Not compiled with GPU support\n"

    assert "extinstall monai" in explain(outer + error)[0].fix
    assert "./SOURCE_DIR" in explain(outer + outer.replace("monai", "other") + error)[0].fix


def test_look_alikes_are_not_answered_with_a_reinstall():
    assert explain(LOGS["numeric-drift: numpy"])[0].fix.startswith("NVIDIA_TF32_OVERRIDE=0 ")
    assert explain(LOGS["crash: faulthandler"])[0].fix.startswith("extinstall run -- ")


def test_our_own_build_is_not_told_to_use_extinstall():
    fixes = [finding.fix for log in LOGS.values() for finding in explain(log, known=["own"])]

    assert [fix for fix in fixes if "SOURCE_DIR" in fix or "extinstall repair" in fix] == []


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
