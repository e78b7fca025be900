import io
import shlex
import tempfile

import pytest

from extinstall.reporting import Finding, Redactor, redact, redact_variable, without_login
from extinstall.reporting.redaction import LogCopier


@pytest.mark.parametrize(
    "text",
    [
        "https://me:hunter2@example.invalid/a.git",
        "git+https://hunter2@example.invalid/a.git@v1",
        "https://me@corp.invalid:hunter2@example.invalid/",
        "https://me:it's-hunter2@example.invalid/",
        "https://me:hunter2/hunter2@example.invalid/",
        "https://:hunter2@example.invalid/",
        "ssh://me:hunter2@example.invalid/a",
        "https://example.invalid/a.zip?sv=1&sig=hunter2",
        "https://example.invalid/a.zip?X-Amz-Credential=hunter2&X-Amz-Signature=hunter2",
        "--api-key=hunter2",
        "-DGITHUB_TOKEN='hunter2' -O2",
        "> Authorization: Bearer hunter2",
    ],
)
def test_a_secret_in_text_is_masked(text):
    assert "hunter2" not in redact(text)
    assert redact(redact(text)) == redact(text)
    assert "hunter2" not in redact(shlex.quote(text.replace("'", "")))


@pytest.mark.parametrize(
    "text",
    [
        "git+https://example.invalid:8443/a.git@v1",
        "git+http://[::1]:80/a.git@v1",
        "git+ssh://alice@example.invalid:22/a.git@v1",
        "git+file:///work/a:b@v1",
        "git@example.invalid:team/a.git",
        "['https://example.invalid','a@b']",
        "-DMAX_TOKENS=409600 -DSORT_KEY=float32 -DEOS_TOKEN=2",
    ],
)
def test_other_text_is_left(text):
    assert redact(text) == text


def test_a_conda_token_is_masked():
    assert redact(f"https://example.invalid/t/ab-{'0' * 36}/conda-forge").endswith("/t/****/conda-forge")


def test_a_setting_is_no_secret():
    assert [redact_variable(name, "abc") for name in ("HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "GH_PAT")] == ["****"] * 3
    assert [redact_variable(name, "abc") for name in ("MAX_TOKENS", "TOKENIZERS_PARALLELISM", "PWD")] == ["abc"] * 3
    assert redact_variable("USE_SECRET", "1") == "1"


def test_a_url_without_its_login_can_be_used_again():
    assert without_login("https://me:hunter2@example.invalid/a") == "https://example.invalid/a"


def test_the_values_of_variables_are_hidden_wherever_they_occur(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hunter2")
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:hunter3@example.invalid/")

    assert Redactor({"A_KEY": "hunter4"})("hunter2 hunter3 hunter4 hunter5") == "**** **** **** hunter5"
    assert Finding("crash", "", evidence=("bad login hunter2",)).to_json()["evidence"] == ["bad login ****"]


def test_a_secret_that_is_written_in_two_parts_stays_out_of_the_log():
    with tempfile.TemporaryFile(buffering=0) as raw:
        log = io.BytesIO()
        copier = LogCopier(raw, log, {"A_TOKEN": "hunter2"})
        for part in (b"one \xff\nhun", b"ter2\nlast hunter2"):
            raw.write(part)
            copier.copy()
        copier.copy(finished=True)

    assert log.getvalue() == b"one \xff\n****\nlast ****"
