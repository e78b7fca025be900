"""A wheel that is whole as an archive, and damaged inside."""

import zipfile

import pytest

from support.projects import pure_wheel


@pytest.mark.parametrize(
    ("member", "content", "code", "cause"),
    [
        ("demo-1.dist-info/RECORD", b"\xff\0,", 4, "install-failed"),
        ("demo-1.dist-info/WHEEL", b"\xff", 4, "install-failed"),
        ("demo-1.dist-info/entry_points.txt", b"[console_scripts]\nbroken", 4, "install-failed"),
        ("demo-1.dist-info/extinstall.json", b'{"format": 1}', 3, "bad-receipt"),
        ("demo/one.so", b"\x7fELF\2\1\1" + bytes(40), 5, None),
    ],
    ids=["RECORD", "WHEEL", "entry points", "receipt", "ELF"],
)
def test_it_is_refused_and_nothing_is_installed(env, tmp_path, member, content, code, cause):
    whole, before = pure_wheel(tmp_path / "whole", "demo", "1", files={"demo/__init__.py": ""}), env.snapshot()
    with zipfile.ZipFile(whole) as old, zipfile.ZipFile(tmp_path / whole.name, "w") as new:
        for name, data in {**{name: old.read(name) for name in old.namelist()}, member: content}.items():
            new.writestr(name, data)

    env.extinstall(tmp_path / whole.name).expect(code, cause)

    assert env.snapshot() == before
