"""Git, the index and URLs, against local repositories and a server on loopback."""

import hashlib
import json
import sys

import pytest

from support import fakes
from support.environments import snapshot
from support.projects import ONE_MODULE, c_module, commit, git, project, sdist, write

# Our own stand-ins for the two packages: they have the names and the switches, and nothing else.
APEX = """
if wanted("--cpp_ext"):
    modules.append(Extension("apex_C", ["one.c"]))
if wanted("--fork_only"):
    modules.append(Extension("two", ["two.c"]))
"""
MONAI = 'os.getenv("BUILD_MONAI"), os.getenv("FORCE_CUDA")'


@pytest.fixture
def cpu_env(env):
    """These tests only plan, which reads no more of torch than its version."""
    fakes.vendor_torch(env.site, "2.8.0a0+5228986c39.nv25.06", None)
    return env


@pytest.fixture
def monai_env(cpu_env):
    if sys.version_info < (3, 10):
        pytest.skip("the recipe chooses an older release for this Python")
    return cpu_env


def publish(server, tmp_path, version, sha256=None):
    folder = server.root / "simple" / "monai"
    source = project(tmp_path / version, MONAI, name="monai", version=version)
    archive = sdist(source, folder / f"monai-{version}.tar.gz")
    digest = sha256 or hashlib.sha256(archive.read_bytes()).hexdigest()
    with (folder / "index.html").open("a") as page:
        page.write(f'<a href="{archive.name}#sha256={digest}">sdist</a><a href="monai-9-py3-none-any.whl">wheel</a>')


def test_git_refs_and_a_dirty_folder(env, tmp_path):
    repository = project(tmp_path / "demo", answer=1)
    first = commit(repository, tag="v1")
    commit(write(repository, {"README": ""}))
    last = commit(write(repository, {"one.c": c_module("one", answer=2)}))
    write(repository, {"one.c": c_module("one", answer=3)})
    url = f"git+{repository.as_uri()}"

    def planned(*arguments):
        return env.extinstall("plan", *arguments).expect(0).plan["source"]["commit"]

    assert planned(url) == last
    assert planned(f"{url}@{last[:8]}") == last
    middle = git(repository, "rev-parse", "HEAD~1")
    assert planned(repository, "--ref", middle[:8]) == middle
    assert planned(repository, "--ref", "HEAD~2") == first
    assert planned(f"demo @ {url}@v1") == first
    env.extinstall("plan", f"{url}@nothing").expect(4, "fetch-failed")
    env.extinstall("plan", f"other @ {url}").expect(3, "wrong-package")

    env.extinstall(f"{url}@v1").expect(0)
    assert env.value("demo.one", "demo.one.answer") == "1"
    env.extinstall(repository).expect(0)
    assert env.value("demo.one", "demo.one.answer") == "3"


def test_a_branch_that_moved_is_fetched_again(env, tmp_path):
    repository = project(tmp_path / "demo")
    commit(repository)
    target = f"git+{repository.as_uri()}@{git(repository, 'branch', '--show-current')}"
    env.extinstall("plan", target).expect(0)

    moved = commit(write(repository, {"README": ""}))

    assert env.extinstall("plan", target).expect(0).plan["source"]["commit"] == moved


def test_a_project_versioned_by_its_tags_gets_its_history(env, tmp_path):
    body = """
        import subprocess  # As versioneer does.
        assert subprocess.check_output(["git", "describe", "--tags"]).startswith(b"v1-1-")
        modules.append(Extension("demo.one", ["one.c"]))
    """
    repository = project(tmp_path / "demo", body)
    commit(repository, tag="v1")
    commit(write(repository, {"README": ""}))

    env.extinstall(f"git+{repository.as_uri()}").expect(0)
    env.extinstall(repository).expect(0)


def test_a_build_that_updates_submodules_leaves_the_checkout_alone(env, tmp_path):
    commit(write(tmp_path / "third", {"third.h": ""}))
    source = project(tmp_path / "demo", f'assert os.system("git submodule update --init") == 0\n{ONE_MODULE}')
    commit(source)
    git(source, "-c", "protocol.file.allow=always", "submodule", "-q", "add", tmp_path / "third", "third")
    commit(source)
    git(source, "worktree", "add", "-q", tmp_path / "worktree")
    before = snapshot(source)

    env.extinstall(source).expect(0)

    planned = env.extinstall("plan", tmp_path / "worktree").expect(0).plan
    assert planned["source"]["commit"] == git(source, "rev-parse", "HEAD")
    assert snapshot(source) == before


def with_submodule(source, tmp_path, path, url):
    """Commits `source` with an empty submodule, as a clone without --recursive has it."""
    third = commit(write(tmp_path / "third", {"third.h": ""}))
    commit(write(source, {".gitmodules": f'[submodule "x"]\npath = {path}\nurl = {url}\n'}))
    (source / path).mkdir(parents=True)
    git(source, "update-index", "--add", "--cacheinfo", f"160000,{third},{path}")
    git(source, "commit", "-qm", "submodule")
    return source


def test_submodules_are_fetched_once_and_then_come_from_the_cache(env, tmp_path):
    source = project(tmp_path / "demo", on_import='\n#include "vendor/third.h"\n')
    url = f"git+{with_submodule(source, tmp_path, 'vendor', '../third').as_uri()}"
    (tmp_path / "third").rename(tmp_path / "away")
    env.extinstall(url).expect(4, "missing-submodule")
    (tmp_path / "away").rename(tmp_path / "third")

    env.extinstall("fetch", url).expect(0)

    (tmp_path / "third").rename(tmp_path / "away")
    env.extinstall(url, "--offline").expect(0)


def test_a_subdirectory_that_uses_files_above_it(env, tmp_path):
    body = 'modules.append(Extension("demo.one", ["one.c"], include_dirs=["../include"]))'
    source = project(tmp_path / "repository" / "ops", body, on_import='\n#include "shared.h"\n')
    commit(write(source.parent, {"include/shared.h": ""}))

    env.extinstall(f"git+{source.parent.as_uri()}#subdirectory=ops").expect(0)


def test_a_bare_name_is_the_recipes_upstream_and_never_a_folder(cpu_env, tmp_path):
    mirror = project(tmp_path / "mirror", APEX, name="apex")
    head = commit(mirror, tag="stand-in")
    project(tmp_path / "apex", name="something-else")
    redirect = write(tmp_path, {"gitconfig": f'[url "{mirror}"]\ninsteadOf = https://github.com/NVIDIA/apex.git\n'})
    options = {"env": {"GIT_CONFIG_GLOBAL": redirect / "gitconfig", "EXTINSTALL_CACHE_DIR": tmp_path / "cache"}}

    plan = cpu_env.extinstall("plan", "apex", "--ref", "stand-in", cwd=tmp_path, **options).expect(0).plan
    assert (plan["source"]["commit"], plan["via"], plan["expects"]) == (head, "config-settings", ["apex_C"])

    git(mirror, "tag", "-d", "stand-in")
    cpu_env.extinstall("plan", "apex", "--ref", "stand-in", "--offline", **options).expect(0)
    mirror.rename(tmp_path / "unreachable")
    assert "--source" in cpu_env.extinstall("apex", **options).expect(4, "fetch-failed").cause["fix"]


def test_a_feature_that_is_only_python_must_be_in_the_tree(cpu_env, tmp_path):
    run = cpu_env.extinstall("plan", project(tmp_path / "fork", APEX + 'wanted("--cuda_ext")', name="apex"), "--amp")

    assert "no --amp" in run.expect(3, "source-version-mismatch").cause["message"]


def test_a_fork_has_features_of_its_own_and_may_lack_upstreams(cpu_env, tmp_path):
    fork = project(tmp_path / "fork", APEX, name="apex")

    plan = cpu_env.extinstall("plan", fork, "--cpp-ext", "--fork-only").expect(0).plan

    assert (plan["name"], plan["features"]) == ("apex", ["cpp-ext", "fork-only"])
    assert "--build-option=--cpp_ext --fork_only" in plan["reasons"]["command"]
    cpu_env.extinstall("plan", "apex", "--source", fork, "--xentropy").expect(3, "source-version-mismatch")
    cpu_env.extinstall("plan", "apex", "--source", fork, "--fork-onyl").expect(2, "unknown-feature")


@pytest.mark.parametrize("name", ["apex", "other"])
def test_a_source_that_is_not_that_package(cpu_env, tmp_path, name):
    archive = sdist(project(tmp_path / "toolkit", name=name), tmp_path / f"{name}-1.0.tar.gz")

    cpu_env.extinstall("apex", "--source", archive).expect(3, "wrong-package")


def test_the_index_gives_the_newest_sdist_and_never_a_wheel(monai_env, tmp_path, server):
    for version in ("1.6", "1.7", "2.0rc1"):
        publish(server, tmp_path, version)

    def version(*arguments):
        return monai_env.extinstall("plan", *arguments).expect(0).plan["source"]["version"]

    assert version("monai") == "1.7"
    assert version("monai<1.7") == "1.6"
    assert "--ref" in monai_env.extinstall("plan", "monai==1.5").expect(3, "source-version-mismatch").cause["fix"]
    server.shutdown()
    server.server_close()
    assert version("monai", "--offline") == "1.7"
    monai_env.extinstall("plan", "monai").expect(4, "fetch-failed")


def test_the_installed_version_is_kept_until_another_is_asked_for(monai_env, tmp_path, server):
    for version in ("1.5.2", "1.7"):
        publish(server, tmp_path, version)
    receipt = {key: [] for key in ("features", "build_options", "expect", "archs")}
    receipt.update(
        {key: {} for key in ("env", "inherited", "modules", "files")}, source={"kind": "index", "upstream": True}
    )
    receipt.update(format=1, extinstall="0.1.0", stock=False, python="3.11", via="env")
    info = {"METADATA": "Name: monai\nVersion: 1.5.2\n", "extinstall.json": json.dumps(receipt)}
    write(monai_env.site / "monai-1.5.2.dist-info", info)

    assert monai_env.extinstall("plan", "monai").expect(0).plan["source"]["version"] == "1.5.2"
    assert monai_env.extinstall("plan", "monai>=1.6").expect(0).plan["source"]["version"] == "1.7"


def test_a_wrong_hash_is_refused_and_not_cached(monai_env, tmp_path, server):
    publish(server, tmp_path, "1.6", sha256="0" * 64)

    assert "hash" in monai_env.extinstall("plan", "monai").expect(4, "fetch-failed").cause["message"]
    assert not list((tmp_path / "cache" / "downloads").glob("*monai*"))


def test_an_archive_url_whose_password_is_never_shown(env, tmp_path, server):
    sdist(project(tmp_path / "demo"), server.root / "demo-1.0.tar.gz")
    url = server.url.replace("//", "//me:hunter2@")

    runs = [
        env.extinstall(f"{url}/demo-1.0.tar.gz").expect(0),
        env.extinstall(f"{url}/absent.tar.gz").expect(4, "fetch-failed"),
    ]

    stored = [path.read_text() for path in env.site.glob("demo-*/*.json")]
    assert len(stored) == 2
    assert "hunter2" not in "".join([*stored, *(run.stdout + run.stderr for run in runs)])
