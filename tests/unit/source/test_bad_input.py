import json
from dataclasses import asdict

import pytest

from extinstall.model.receipt import Receipt, parse_receipt
from extinstall.model.request import PackageRequest
from extinstall.model.spec import parse_spec
from extinstall.reporting import CannotBuild, UsageError
from extinstall.source.folder import copy_folder
from extinstall.source.leftovers import remove_build_output
from extinstall.source.listing import list_folder
from extinstall.source.project import read_project
from support.projects import write

SOURCE = {"kind": "git", "location": "https://****@example.invalid/a", "commit": "0" * 40, "subdirectory": "c++ & d"}
RECEIPT = Receipt("0.1", None, SOURCE, [], [], {}, {}, [], False, "3.11", None, None, ["9.0a+PTX"], "env", {}, {})


@pytest.mark.parametrize(
    "target",
    [
        "git+-oProxyCommand=x",
        "git+ssh://-oProxyCommand=x/a",
        "git+https://example.invalid/a@--upload-pack=x",
        "git+https://example.invalid/a@%2Dx",
        "git+https://example.invalid/a@x%00",
        "https://example.invalid/a.zip#subdirectory=%00",
        "git+https://me:hunter2#x@example.invalid/a",
        "demo @ https://me:hunter2/x@example.invalid/a.zip",
    ],
)
def test_a_url_that_is_refused(target):
    with pytest.raises(UsageError) as caught:
        parse_spec(PackageRequest(target))

    assert "hunter2" not in str(caught.value.finding)


def test_a_folder_with_an_at_sign_is_no_name_and_url(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"job@2/src/setup.py": ""}))

    assert parse_spec(PackageRequest("job@2/src")).location.where == str(tmp_path / "job@2/src")


def test_a_receipt_names_its_source_again():
    location = parse_spec(PackageRequest(RECEIPT.origin()[0])).location

    assert (location.where, location.subdirectory) == ("https://example.invalid/a", "c++ & d")
    assert parse_spec(PackageRequest("git+https://example.invalid/a#subdirectory=c++")).location.subdirectory == "c++"


@pytest.mark.parametrize(
    "change",
    [
        {"format": True},
        {"format": 0},
        {"features": [1]},
        {"archs": ["fast"]},
        {"archs": [9.0]},
        {"env": {"A": None}},
        {"files": {"a\0": ""}},
        {"files": {"\ud800": ""}},
        {"modules": {"a": "yes"}},
        {"source": {"subdirectory": []}},
        {"torch": {"version": 2}},
    ],
    ids=ascii,
)
def test_a_receipt_with_an_impossible_value(change):
    document = {"format": 1, **asdict(RECEIPT)}
    assert parse_receipt(json.dumps(document).encode()) == RECEIPT

    with pytest.raises(ValueError, match=next(iter(change))):
        parse_receipt(json.dumps({**document, **change}).encode())


def test_a_receipt_that_is_nested_without_end():
    with pytest.raises(ValueError):
        parse_receipt(b"[" * 100_000)


@pytest.mark.parametrize(
    "files",
    [
        {"setup.py": "#" * 5_000_001},
        {"setup.cfg": "#" * 5_000_001},
        {"pyproject.toml": "[build-system]\nbuild-backend = 1"},
        {"pyproject.toml": "[build-system]\nrequires = 'a'"},
    ],
    ids=["setup.py", "setup.cfg", "backend", "requires"],
)
def test_packaging_files_that_are_refused(tmp_path, files):
    with pytest.raises(CannotBuild) as caught:
        read_project(write(tmp_path, {"setup.py": "", **files}), "demo")

    assert caught.value.finding.code == "bad-source"


def test_a_name_is_read_as_setuptools_reads_it(tmp_path):
    assert read_project(write(tmp_path, {"setup.py": "setup(name='../My Ext')"}), "demo").metadata.name == "my-ext"


@pytest.mark.parametrize("link", ["build", "build/lib.linux"])
def test_a_linked_build_folder_is_neither_used_nor_emptied(tmp_path, monkeypatch, link):
    fast = write(tmp_path / "fast", {"lib.linux/old.py": "", "notes.cmake": ""})
    source = write(tmp_path / "source", {"setup.py": "", "cache/entry": ""})
    monkeypatch.setenv("EXTINSTALL_CACHE_DIR", str(source / "cache"))
    (source / link).parent.mkdir(exist_ok=True)
    (source / link).symlink_to(fast.joinpath(*link.split("/")[1:]))

    copy_folder(list_folder(source, tmp_path / "tree"), tmp_path / "tree")
    remove_build_output(tmp_path / "tree")

    assert not (tmp_path / "tree/build/lib.linux").exists() and not (tmp_path / "tree/cache").exists()
    assert (fast / "lib.linux/old.py").exists()
