"""Which mirror of conda-forge the user's .condarc names."""

import pytest

from extinstall.reporting import StepFailed
from extinstall.toolchain.conda import channel
from support.projects import write


@pytest.mark.parametrize("mirror", ["https://example.invalid/b", "https://example.invalid/b/conda-forge"])
def test_a_custom_channel_comes_before_the_alias(tmp_path, monkeypatch, mirror):
    text = f"channel_alias: https://example.invalid/a\ncustom_channels:\n  other: x\n  conda-forge: {mirror}\n"
    monkeypatch.setenv("CONDARC", str(write(tmp_path, {"condarc": text}) / "condarc"))

    assert channel() == "https://example.invalid/b/conda-forge"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "conda-forge"),
        (b"channels: [defaults]  # channel_alias: https://example.invalid/no\n", "conda-forge"),
        (b"custom_channels: {conda-forge: 'https://example.invalid/a/'}", "https://example.invalid/a/conda-forge"),
        (
            "channel_alias:\r\n  https://example.invalid/a\r\n".encode("utf-8-sig"),
            "https://example.invalid/a/conda-forge",
        ),
        ("channel_alias: https://example.invalid/a\r\n".encode("utf-16"), "https://example.invalid/a/conda-forge"),
    ],
)
def test_any_way_to_write_and_save_it(condarc, content, expected):
    condarc.write_bytes(content)

    assert channel() == expected


@pytest.mark.parametrize("text", ["channel_alias: [", "- a list", "custom_channels: 7"])
def test_a_file_that_conda_would_refuse_is_named(condarc, text):
    condarc.write_text(text)

    with pytest.raises(StepFailed, match="condarc is not valid"):
        channel()


@pytest.fixture
def condarc(tmp_path, monkeypatch):
    monkeypatch.delenv("CONDA_CHANNEL_ALIAS", raising=False)
    monkeypatch.setenv("CONDARC", str(tmp_path / "condarc"))
    return tmp_path / "condarc"
