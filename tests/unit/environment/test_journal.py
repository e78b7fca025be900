import errno
import os
import shutil
from pathlib import Path

import pytest

from extinstall.environment import journal
from extinstall.reporting import StepFailed
from support.environments import snapshot
from support.projects import write

OLD = {"site/pkg/a.py": "old", "site/pkg/sub/b.py": "old", "site/other.py": "other", "bin/tool": "old"}
NEW = {"site/pkg/a.py": "new", "site/pkg/deep/er/c.py": "new", "bin/tool": "new"}


def change(root, staged):
    write(staged, NEW)
    remove = [root / name for name in OLD if "other" not in name]
    keep = [root, root / "site"]
    return journal.transaction(root / "site", remove, {root / name: staged / name for name in NEW}, keep)


@pytest.fixture
def after(tmp_path):
    return snapshot(write(tmp_path / "expected", {**NEW, "site/other.py": "other"}))


def test_a_commit_leaves_only_the_new_state(tmp_path, after):
    root = write(tmp_path / "env", OLD)

    with change(root, tmp_path / "staged"):
        pass

    assert snapshot(root) == after


@pytest.mark.parametrize("across_file_systems", [False, True])
def test_a_failure_in_the_body_restores_the_old_state(tmp_path, monkeypatch, across_file_systems):
    root, rename = write(tmp_path / "env", OLD), Path.rename
    before = snapshot(root)

    def rename_within(source, destination):
        if ("bin" in source.parts[-2:]) != ("bin" in destination.parts[-2:]):
            raise OSError(errno.EXDEV, "another file system")
        return rename(source, destination)

    if across_file_systems:
        monkeypatch.setattr(Path, "rename", rename_within)
    with pytest.raises(KeyboardInterrupt), change(root, tmp_path / "staged"):
        raise KeyboardInterrupt

    assert snapshot(root) == before


@pytest.mark.parametrize("fails", [False, True])
def test_dying_at_any_step_of_a_change_or_its_undoing_loses_nothing(tmp_path, after, fails):
    for step in range(1000):
        root = write(tmp_path / f"env{step}", OLD)
        before = snapshot(root)
        child = os.fork()
        if child == 0:
            die_at(step, root, tmp_path / "staged", fails)
        finished = os.waitpid(child, 0)[1] == 0

        journal.recover(root / "site")

        assert snapshot(root) in ([before] if fails else [before, after])
        if finished:
            break
    assert 10 < step < 999


def test_recovering_a_copy_of_the_environment_leaves_the_original_alone(tmp_path, after):
    root = write(tmp_path / "env", OLD)
    before = snapshot(root)

    with change(root, tmp_path / "staged"):
        shutil.copytree(root, tmp_path / "copy")
    journal.recover(tmp_path / "copy" / "site")

    assert snapshot(root) == after
    assert snapshot(tmp_path / "copy") == before


@pytest.mark.parametrize("overlayfs", [False, True])
def test_undoing_restores_a_folders_mode_and_removes_bytecode_made_since(tmp_path, monkeypatch, overlayfs):
    root, rename = write(tmp_path / "env", OLD), Path.rename
    (root / "site/pkg/sub").chmod(0o2750)
    before = snapshot(root)

    def rename_files(source, destination):
        if source.is_dir():
            raise OSError(errno.EXDEV, "a folder of a lower layer")
        return rename(source, destination)

    if overlayfs:
        monkeypatch.setattr(Path, "rename", rename_files)
    with pytest.raises(KeyboardInterrupt), change(root, tmp_path / "staged"):
        assert not (root / "site/pkg/sub").exists()
        write(root, {"site/pkg/deep/er/__pycache__/c.cpython-311.pyc": ""})
        raise KeyboardInterrupt

    assert snapshot(root) == before


def test_a_folder_in_the_way_of_a_file_is_left_as_it_is(tmp_path):
    root = write(tmp_path / "env", {**OLD, "site/pkg/deep/er/c.py/notes": "mine"})
    before = snapshot(root)

    with pytest.raises(IsADirectoryError), change(root, tmp_path / "staged"):
        pass

    assert snapshot(root) == before


def test_an_undoing_that_fails_says_so_and_can_be_finished(tmp_path, monkeypatch):
    root = write(tmp_path / "env", OLD)
    before = snapshot(root)

    def broken(source, destination):
        raise OSError(errno.EIO, "the server is away")

    with pytest.raises(StepFailed, match="could not be restored"), change(root, tmp_path / "staged"):
        monkeypatch.setattr(Path, "rename", broken)
        raise KeyboardInterrupt
    monkeypatch.undo()

    assert journal.recover(root / "site")
    assert snapshot(root) == before


def die_at(step, root, staged, fails):
    calls = iter(range(step))

    def counted(function):
        return lambda *arguments, **options: (
            os._exit(1) if next(calls, None) is None else function(*arguments, **options)
        )

    try:
        transaction = change(root, staged)
        for owner, name in [(Path, name) for name in ("rename", "unlink", "mkdir", "rmdir", "touch")] + [
            (shutil, "copy2")
        ]:
            setattr(owner, name, counted(getattr(owner, name)))
        with transaction:
            assert not fails
    finally:
        os._exit(0)
