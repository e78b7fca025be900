"""Checkouts, against the real git: a damaged cache, and settings that would mislead it."""

import shutil

import pytest

from extinstall.reporting import StepFailed
from extinstall.source import git as our_git
from extinstall.source.checkout import check_out, origin_of
from extinstall.source.submodules import fetch_submodules
from support.environments import snapshot
from support.projects import commit, git, project, write


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    commit(write(tmp_path / "home", {"notes": ""}))
    monkeypatch.setenv("EXTINSTALL_CACHE_DIR", str(tmp_path / "home/cache"))  # Inside the user's own repository.
    folder = write(tmp_path / "upstream", {"a": "content"})
    return folder, commit(folder, tag="v1")


def lose_a_file(mirror):
    blob = git(mirror, "rev-parse", "v1:a")
    (mirror / "objects" / blob[:2] / blob[2:]).unlink()


DAMAGE = {
    "file": lose_a_file,
    "objects": lambda mirror: shutil.rmtree(mirror / "objects"),
    **{name: lambda mirror, name=name: write(mirror, {name: "[x"}) for name in ("HEAD", "config", "packed-refs")},
    "locks": lambda mirror: write(mirror, {"shallow.lock": "", "packed-refs.lock": "", "config.lock": ""}),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_mirror_is_fetched_again(upstream, tmp_path, damage):
    folder, head = upstream
    check_out(folder.as_uri(), "v1", tmp_path / "first", offline=False)
    before = snapshot(tmp_path / "home/.git")
    DAMAGE[damage](next(tmp_path.glob("home/cache/git/[0-9a-f]*")))

    assert check_out(folder.as_uri(), head, tmp_path / "second", offline=False) == head

    assert (tmp_path / "second/a").read_text() == "content"
    assert snapshot(tmp_path / "home/.git") == before


def test_a_sound_mirror_outlives_a_failed_fetch(upstream, tmp_path):
    folder, head = upstream
    check_out(folder.as_uri(), "v1", tmp_path / "first", offline=False)
    folder.rename(tmp_path / "away")

    with pytest.raises(StepFailed):
        check_out(folder.as_uri(), "v2", tmp_path / "second", offline=False)

    assert check_out(folder.as_uri(), head, tmp_path / "third", offline=False) == head


def test_the_users_settings_and_a_hooks_variables(upstream, tmp_path, monkeypatch):
    folder, head = upstream
    url = "https://me:hunter2@example.invalid/a"
    settings = f'[safe]\nbareRepository = explicit\n[url "{folder}"]\ninsteadOf = {url}\n'
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(write(tmp_path, {"gitconfig": settings}) / "gitconfig"))
    before = snapshot(tmp_path / "home/.git")
    with monkeypatch.context() as hook:
        hook.setenv("GIT_OBJECT_DIRECTORY", str(tmp_path / "home/.git/objects"))
        hook.setenv("GIT_COMMON_DIR", str(tmp_path / "home/.git"))

        assert check_out(url, "v1", tmp_path / "tree", offline=False) == head

    assert snapshot(tmp_path / "home/.git") == before
    assert git(tmp_path / "tree", "config", "remote.origin.url") == "https://example.invalid/a"
    assert origin_of(tmp_path / "tree") == url
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.glob("home/cache/**/*") if path.is_file())


def test_reading_a_folder_runs_no_program_that_it_names(upstream, tmp_path):
    folder, _ = upstream
    git(folder, "config", "core.fsmonitor", f"touch {tmp_path}/ran #")

    our_git.tracked_paths(folder)

    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("url", ["--upload-pack=x", "", "local/folder"])
def test_a_submodule_with_a_bad_url(upstream, url):
    folder, head = upstream
    write(folder, {".gitmodules": f'[submodule "x"]\npath = x\nurl = {url}\n'})
    git(folder, "update-index", "--add", "--cacheinfo", f"160000,{head},x")
    git(folder, "commit", "-qm", "submodule")
    git(folder, "remote", "add", "origin", "https://example.invalid/a")

    with pytest.raises(StepFailed, match="may not name the local folder"):
        fetch_submodules(folder, offline=True)


def test_a_repository_with_a_link_to_this_machines_files(env, tmp_path):
    source = project(tmp_path / "demo")
    (source / "data").symlink_to(tmp_path / "data")
    commit(source)
    env.extinstall("plan", f"git+{source.as_uri()}").expect(0)

    (tmp_path / "data").touch()

    assert "data -> " in env.extinstall("plan", f"git+{source.as_uri()}").expect(3, "bad-source").cause["evidence"][0]
