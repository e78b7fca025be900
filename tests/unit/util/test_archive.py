import gzip
import io
import os
import tarfile
import zipfile

import pytest

from extinstall._util import limits
from extinstall._util.archive import unpack
from extinstall.reporting import StepFailed

FILE, LINK, HARD, FOLDER = tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.DIRTYPE


def tar(*members):
    """Each is a name, a kind, and its content or its link's target."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for name, kind, text in members:
            member = tarfile.TarInfo(name)
            member.type, member.mtime = kind, 1e9
            member.size, member.linkname = (len(text), "") if kind == FILE else (0, text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return stream.getvalue()


def zipped(*names, text="content"):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, text)
    return stream.getvalue()


def with_zip_field(offset, value):
    data = bytearray(zipped("a"))
    data[data.index(b"PK\1\2") + offset] = value
    return bytes(data)


def header(kind, size):
    member = tarfile.TarInfo("a")
    member.type, member.size = kind, size
    return member.tobuf(tarfile.GNU_FORMAT)


def refusal(tmp_path, data):
    (tmp_path / "a.tar").write_bytes(data)
    with pytest.raises(StepFailed) as caught:
        unpack(tmp_path / "a.tar", tmp_path / "in" / "out")
    assert {*os.listdir(tmp_path), *(path.name for path in tmp_path.glob("in/*"))} <= {"a.tar", "in", "out"}
    return caught.value.finding


TWO = tar(("a", FILE, "1"), ("b", FILE, "2"))
BAD = {
    "zip member above": zipped("../outside"),
    "absolute link": tar(("a", LINK, "/")),
    "hard link above": tar(("a", HARD, "../../a.tar")),
    "hard link to nothing": tar(("a", HARD, "b")),
    "hard link to a folder": tar(("b", FOLDER, ""), ("a", HARD, "b")),
    "file under a file": tar(("a", FILE, ""), ("a/b", FILE, "")),
    "name too long": tar(("a" * 300, FILE, "")),
    "cut between members": TWO[:1024],
    "cut in a header": TWO[:1100],
    "damaged second header": TWO[:1024] + b"x" + TWO[1025:],
    "wrong gzip checksum": gzip.compress(TWO)[:-8] + bytes(8),
    "endless long name": header(tarfile.GNUTYPE_LONGNAME, 10**12),
    "negative size": header(FILE, -512) * 2,
    "cut zip": zipped("a")[:-30],
    "encrypted zip": with_zip_field(8, 1),
    "unknown compression": with_zip_field(10, 99),
    "empty": b"",
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_archive_is_refused(tmp_path, case):
    assert "damaged or unsafe" in refusal(tmp_path, BAD[case]).message


@pytest.mark.parametrize("through_it", [[], [("a/outside", FILE, "")]], ids=["alone", "with a file"])
def test_a_later_link_cannot_make_an_earlier_one_escape(tmp_path, through_it):
    """The newest tarfile shortens `b/..` to `.`, which is harmless. With an older one, the archive is refused."""
    (tmp_path / "a.tar").write_bytes(tar(("a", LINK, "b/.."), ("b", LINK, "."), *through_it))
    out = tmp_path / "in" / "out"

    try:
        unpack(tmp_path / "a.tar", out)
    except StepFailed as error:
        assert "damaged or unsafe" in error.finding.message
    else:
        assert (out / "a").resolve() == out

    assert os.listdir(out.parent) == ["out"]


def test_links_times_and_a_zip_of_another_name(tmp_path):
    (tmp_path / "a.tgz").write_bytes(tar(("d/a", FILE, "1"), ("b", HARD, "d/a"), ("d/c", LINK, "../b")))
    (tmp_path / "b.tgz").write_bytes(zipped("z"))

    for name in ("a.tgz", "b.tgz"):
        unpack(tmp_path / name, tmp_path / "out")

    assert [(tmp_path / "out" / name).read_text() for name in ("d/c", "z")] == ["1", "content"]
    assert (tmp_path / "out/d/a").stat().st_mtime == 1e9


def test_a_declared_size_is_refused_without_reading_the_member(tmp_path):
    assert "limit of 16 GB" in refusal(tmp_path, header(FILE, 17 * 10**9)).message


@pytest.mark.parametrize("data", [TWO, zipped("a", "b")], ids=["tar", "zip"])
@pytest.mark.parametrize("limit", ["MEMBERS", "UNPACKED_BYTES", "ARCHIVE_BYTES"])
def test_nothing_is_written_past_a_limit(tmp_path, monkeypatch, data, limit):
    monkeypatch.setattr(limits, limit, 1)

    assert "limit" in refusal(tmp_path, data).message
    assert not list(tmp_path.glob("in/out/*"))


def test_hard_links_take_no_room_of_their_own(tmp_path):
    (tmp_path / "a.tar").write_bytes(tar(("a", FILE, "x" * 20_000), *((name, HARD, "a") for name in "abc")))

    unpack(tmp_path / "a.tar", tmp_path / "out")

    assert {(path.stat().st_nlink, path.stat().st_size) for path in (tmp_path / "out").iterdir()} == {(3, 20_000)}


def test_devices_and_special_modes_are_left_out(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name, kind, mode in (("pipe", tarfile.FIFOTYPE, 0o644), ("tool", FILE, 0o6777), ("folder", FOLDER, 0)):
            member = tarfile.TarInfo(name)
            member.type, member.mode, member.mtime = kind, mode, 2**32
            archive.addfile(member)

    unpack(tmp_path / "a.tar", tmp_path / "out")

    tool, folder = (tmp_path / "out/tool").stat(), (tmp_path / "out/folder").stat()
    assert sorted(os.listdir(tmp_path / "out")) == ["folder", "tool"]
    assert (tool.st_mode & 0o7777, folder.st_mode & 0o700) == (0o755, 0o700) and tool.st_mtime < 2**32
