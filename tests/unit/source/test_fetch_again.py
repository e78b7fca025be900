"""The copy for a second attempt at a build holds the same source, and nothing of the first attempt."""

from types import SimpleNamespace

import pytest

from extinstall.model.patch import Patch
from extinstall.model.request import PackageRequest
from extinstall.model.spec import Location, parse_spec
from extinstall.source.fetch import fetch_again, fetch_source
from support.projects import commit, git, project, sdist, write

INDEX = SimpleNamespace(offline=False)
DIFF = "--- a/note.txt\n+++ b/note.txt\n@@ -1 +1 @@\n-original\n+patched\n"


@pytest.fixture
def upstream(tmp_path):
    folder = project(tmp_path / "demo", files={"note.txt": "original\n"})
    commit(folder, "v1")
    return folder


def fetched(argument, tmp_path, patches=()):
    spec = parse_spec(PackageRequest(str(argument)))
    (tmp_path / "scratch").mkdir()
    return fetch_source(spec, spec.location, INDEX, tmp_path / "scratch", patches)


@pytest.mark.parametrize("kind", ["folder", "archive", "git"])
def test_it_has_the_users_patch_and_none_of_the_builds_changes(upstream, tmp_path, kind):
    named = {
        "folder": upstream,
        "archive": sdist(upstream, tmp_path / "demo-1.0.tar.gz"),
        "git": f"git+file://{upstream}",
    }
    patch = Patch.read(str(write(tmp_path, {"fix.diff": DIFF}) / "fix.diff"))
    first = fetched(named[kind], tmp_path, [patch])
    write(first.tree, {"note.txt": "spoilt", "one.o": ""})
    (first.tree / "two.c").unlink()

    second = fetch_again(first, INDEX)

    assert (second.tree / "note.txt").read_text() == "patched\n"
    assert (second.tree / "two.c").exists() and not (second.tree / "one.o").exists()
    assert (second.location, second.digest) == (first.location, first.digest) and second.work != first.work


def test_a_branch_that_has_moved_stays_at_its_commit(upstream, tmp_path):
    first = fetched(f"git+file://{upstream}", tmp_path)
    newer = commit(write(upstream, {"note.txt": "newer"}))

    second = fetch_again(first, INDEX)

    assert git(second.tree, "rev-parse", "HEAD") == second.commit == first.commit != newer
    assert second.location.ref is None


def test_the_index_is_not_asked_again(upstream, tmp_path):
    releases = iter([sdist(upstream, tmp_path / "demo-1.0.tar.gz")])
    index = SimpleNamespace(offline=False, fetch=lambda *_, **__: next(releases))
    first = fetch_source(parse_spec(PackageRequest("demo")), Location("index", "demo"), index, tmp_path)

    assert fetch_again(first, index).digest == first.digest
