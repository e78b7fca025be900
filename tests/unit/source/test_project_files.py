import io
import tarfile

import pytest

from extinstall._util.archive import unpack
from extinstall.reporting import StepFailed
from extinstall.source.project import read_project
from support.projects import write


def read(tmp_path, text, **files):
    return read_project(write(tmp_path, {"setup.py": text, **files}), "demo")


def test_switches_are_read_from_code_and_not_from_comments(tmp_path):
    text = """
from helpers import has_flag
# Once there was "OLD_SWITCH".
if "--fast" in sys.argv or has_flag("--wide"):
    nvcc = ["--use_fast_math"]
    nvcc.append("--ftz")
"""
    setup = read(tmp_path, text, **{"helpers.py": "os.getenv('NEW_SWITCH')"}).setup

    assert setup.flags == {"--fast", "--wide"}
    assert "NEW_SWITCH" in setup.words and "OLD_SWITCH" not in setup.words


@pytest.mark.parametrize(
    ("text", "name", "requires"),
    [
        ("setup(name='My_Ext', install_requires=['a>1'])", "my-ext", ("a>1",)),
        ("NAME = 'x'\nsetuptools.setup(name=NAME)", "x", ()),
        ("NAME = 'x'\nif y: NAME = 'z'\nsetup(name=NAME)", None, ()),
        ("needs = []\nneeds.append('a')\nsetup(name='x', install_requires=needs)", "x", None),
        ("setup(**options)", None, None),
        ("not Python at all", None, None),
    ],
)
def test_metadata_is_taken_only_where_it_is_stated_outright(tmp_path, text, name, requires):
    metadata = read(tmp_path, text).metadata

    assert (metadata.name, metadata.requires) == (name, requires)


def test_torch_is_used_if_it_is_imported(tmp_path):
    helpers = {"tools/__init__.py": "from .ext import modules", "tools/ext.py": "import torch.utils"}

    assert not read(tmp_path / "a", "setup(name='x', extras_require={'torch': ['torch']})").uses_torch
    assert read(tmp_path / "b", "import tools", **helpers).uses_torch


@pytest.mark.parametrize(("name", "link"), [("../outside", ""), ("x/link", "../../outside")])
def test_an_archive_cannot_leave_its_folder(tmp_path, name, link):
    member = tarfile.TarInfo(name)
    member.type, member.linkname = (tarfile.SYMTYPE if link else tarfile.REGTYPE), link
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(member, io.BytesIO())

    with pytest.raises(StepFailed):
        unpack(tmp_path / "a.tar", tmp_path / "out")

    assert not (tmp_path / "outside").exists()
