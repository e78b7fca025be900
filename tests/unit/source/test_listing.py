"""What the private copy of a folder holds, and what changes its digest."""

import os

import pytest

from extinstall.source.folder import copy_folder
from extinstall.source.listing import list_folder
from support.projects import commit, write


def listed(folder):
    return list_folder(folder, folder.parent / "scratch").without_old_modules()


def names(paths):
    return set(map(str, paths))


def large(file):
    os.truncate(write(file.parent, {file.name: ""}) / file.name, 1 << 30)


def test_an_earlier_builds_state_is_left_out_and_the_rest_keeps_its_times(tmp_path):
    junk = ["build/lib.linux/x.so", "build/CMakeCache.txt", "build/Makefile", "x.egg-info/a", "dist/x.whl"]
    kept = {"build/notes.cmake": "", "pkg/_vendor.so": "PyInit__vendor", "pkg/dist/a.py": "", "setup.py": "'pkg._C'"}
    source = write(tmp_path / "source", {**dict.fromkeys(junk, ""), **kept, "pkg/_C.so": "PyInit__C"})
    (source / "link").symlink_to(source / "setup.py")
    os.utime(source / "setup.py", (1e9, 1e9))
    copy, listing = tmp_path / "copy", listed(source)

    copy_folder(listing, copy)

    assert names(path.relative_to(copy) for path in copy.rglob("*") if path.is_file()) == {*kept, "link"}
    assert (copy / "link").resolve() == copy / "setup.py" and (copy / "setup.py").stat().st_mtime == 1e9
    assert names(listing.left_out) == {"pkg/_C.so"} and listing.digest(copy) == listing.digest()


def test_what_git_tracks_is_kept(tmp_path):
    tracked = {"dist/x.zip": "", "pkg/_C.so": "PyInit__C", "setup.py": "'pkg._C'"}
    commit(write(tmp_path / "source", tracked))

    assert names(listed(write(tmp_path / "source", {"dist/y.whl": ""})).files) == tracked.keys()


@pytest.mark.parametrize(
    ("edit", "is_change"),
    [
        (lambda source: write(source, {"k.c": "2"}), True),
        (lambda source: (source / "k.c").chmod(0o755), True),
        (lambda source: os.utime(source / "k.c", (1e9, 1e9)), False),
        (lambda source: write(source, {"build/temp.linux/x.o": "", "env/pyvenv.cfg": ""}), False),
    ],
    ids=["content", "executable", "only its time", "output and an environment"],
)
def test_the_digest_follows_what_a_build_would_notice(tmp_path, edit, is_change):
    source = write(tmp_path / "source", {"k.c": "1"})
    before = listed(source).digest()

    edit(source)

    assert (listed(source).digest() != before) == is_change


def test_datasets_and_environments_are_borrowed(tmp_path):
    source = write(tmp_path / "source", {"data/download.py": "", "env/pyvenv.cfg": "", "csrc/k.c": ""})
    write(source, {f"images/{at % 20}/{at}.jpg": "" for at in range(1001)})
    for file in (source / "data/train.bin", source / "csrc/model.pt", tmp_path / "far.bin"):
        large(file)
    (source / "near.bin").symlink_to(tmp_path / "far.bin")

    listing = listed(source)

    assert names(listing.borrowed) == {"data", "images", "csrc/model.pt", "near.bin", "env"}
    assert names(listing.files) == {"csrc/k.c"}


@pytest.mark.skipif(os.getuid() == 0, reason="root can read everything")
def test_what_cannot_be_read_is_borrowed(tmp_path):
    source = write(tmp_path / "source", {"volume/a.c": "", "key": "", "setup.py": ""})
    for name in ("volume", "key"):
        (source / name).chmod(0)

    listing = listed(source)
    copy_folder(listing, tmp_path / "copy")

    (source / "volume").chmod(0o700)
    assert names(listing.borrowed) == {"volume", "key"}
