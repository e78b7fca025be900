"""--patch and the config's `patches` apply a user's diff to the private copy."""

import codecs
import json

import pytest

from support.environments import snapshot
from support.projects import commit, git, project, sdist, write

CONFIG = '[tool.extinstall.packages.demo]\nsource = "demo-1.0.tar.gz"\npatches = ["fix.diff"]\n'


def diff_for(source, answer, top=None):
    """What `git diff` prints in the repository at `top` once the module's answer is edited."""
    commit(top or source)
    (source / "one.c").write_text((source / "one.c").read_text().replace("42", str(answer)))
    diff = git(source, "diff") + "\n"
    git(source, "checkout", ".")
    return diff


def answer(env):
    return env.value("demo.one", "demo.one.answer")


def test_a_patch_is_built_recorded_and_part_of_the_identity(env, tmp_path):
    source, patch = project(tmp_path / "demo"), tmp_path / "fix.diff"
    patch.write_text(diff_for(source, 7))
    before = snapshot(source)

    env.extinstall(source, "--patch", "fix.diff", cwd=tmp_path).expect(0)
    receipt = json.loads((env.site / "demo-1.0.dist-info/extinstall.json").read_text())
    assert (answer(env), [item["file"] for item in receipt["patches"]]) == ("7", [str(patch)])
    assert snapshot(source) == before
    assert env.extinstall(source, "--patch", "fix.diff", cwd=tmp_path).expect(0).json["changed"] is False

    patch.write_text(patch.read_text().replace(", 7)", ", 8)"))
    env.extinstall(source, "--patch", "fix.diff", cwd=tmp_path).expect(0)
    assert answer(env) == "8"

    assert "feature-dropped" in env.extinstall(source).expect(0).codes
    assert answer(env) == "42"


@pytest.mark.parametrize(
    "save",
    [
        lambda diff: codecs.BOM_UTF8 + diff.replace(b"\n", b"\r\n"),
        lambda diff: diff.replace(b" a/", b" ").replace(b" b/", b" ").rstrip(),
    ],
    ids=["on Windows", "without prefixes or a last newline"],
)
def test_a_patch_applies_however_it_was_saved(env, tmp_path, save):
    source = project(tmp_path / "demo")
    (tmp_path / "fix.diff").write_bytes(save(diff_for(source, 7).encode()))

    env.extinstall(source, "--patch", tmp_path / "fix.diff").expect(0)

    assert answer(env) == "7"


def test_a_diff_of_the_whole_repository_applies_to_a_project_in_it_whose_files_have_crlf(env, tmp_path):
    source = project(tmp_path / "models/ops")
    write(tmp_path, {".gitignore": "/env\n", "fix.diff": ""})
    (tmp_path / "fix.diff").write_text(diff_for(source, 7, top=tmp_path))
    (source / "one.c").write_bytes((source / "one.c").read_bytes().replace(b"\n", b"\r\n"))

    env.extinstall(source, "--patch", tmp_path / "fix.diff").expect(0)

    assert answer(env) == "7"


def adding(path, text="answer = 7"):
    return f"diff --git a/{path} b/{path}\nnew file mode 100644\n--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+{text}\n"


@pytest.mark.parametrize("path", ["demo/extra.py", "models/ops/demo/extra.py"])
def test_a_new_file_lands_in_the_project_wherever_the_diffs_paths_start(env, tmp_path, path):
    source = project(tmp_path / "repo/models/ops")
    commit(tmp_path / "repo")

    env.extinstall(source, "--patch", write(tmp_path, {"fix.diff": adding(path)}) / "fix.diff").expect(0)

    assert env.value("demo.extra", "demo.extra.answer") == "7"


@pytest.mark.parametrize(
    ("folder", "diff", "said"),
    [
        ("ops", adding("demo/__init__.py"), "does not apply"),
        ("ops", adding("ops/extra.py") + adding("README.md"), "outside the project"),
        ("demo", adding("demo/extra.py"), "two places"),
        (
            "ops",
            "--- a/other/one.c\n+++ b/other/one.c\n@@ -1,2 +1,2 @@\n-#include <Python.h>\n+\n #include <signal.h>\n",
            "does not apply",
        ),
        (
            "ops",
            "--- a/setup.py\n+++ b/setup.py\n@@ -1,2 +1,3 @@\n   import os\n+  pass\n   import sys\n",
            "does not apply",
        ),
    ],
    ids=["adds what exists", "reaches outside", "ambiguous", "for a sibling", "other indentation"],
)
def test_a_diff_is_not_made_to_fit(env, tmp_path, folder, diff, said):
    source = project(tmp_path / "repo" / folder, files={"demo/__init__.py": "old = 1\n"})
    commit(tmp_path / "repo")

    run = env.extinstall(source, "--patch", write(tmp_path, {"fix.diff": diff}) / "fix.diff").expect(3, "bad-patch")

    assert said in run.cause["message"]


@pytest.mark.parametrize(
    ("save", "code", "said"),
    [
        (lambda diff: diff.encode("utf-16"), 2, "UTF-16"),
        (lambda diff: diff.replace("42", "41").encode(), 3, "does not apply"),
        (lambda diff: b"", 3, "does not apply"),
        (None, 2, "cannot be read"),
    ],
    ids=["UTF-16", "for another revision", "empty", "missing"],
)
def test_a_bad_patch_is_refused(env, tmp_path, save, code, said):
    source = project(tmp_path / "demo")
    if save:
        (tmp_path / "fix.diff").write_bytes(save(diff_for(source, 7)))

    run = env.extinstall(source, "--patch", tmp_path / "fix.diff").expect(code, "bad-patch")

    assert said in run.cause["message"]


def test_an_editable_install_takes_no_patch(env, tmp_path):
    source = project(tmp_path / "demo")
    (tmp_path / "fix.diff").write_text(diff_for(source, 7))

    run = env.extinstall("-e", source, "--patch", tmp_path / "fix.diff").expect(2, "bad-usage")

    assert "git apply" in run.cause["fix"]


def test_the_lock_pins_a_patch_and_repair_uses_it_again(env, tmp_path):
    source, app = project(tmp_path / "demo"), tmp_path / "app"
    diff = diff_for(source, 7)
    sdist(source, app / "demo-1.0.tar.gz")
    write(app, {"pyproject.toml": CONFIG, "fix.diff": diff})

    env.extinstall("sync", cwd=app).expect(0)
    next(env.site.glob("demo/one*.so")).write_bytes(b"damaged")
    env.extinstall("repair", "demo", cwd=tmp_path).expect(0)
    assert answer(env) == "7"

    next(env.site.glob("demo/one*.so")).write_bytes(b"damaged")
    (app / "fix.diff").unlink()
    env.extinstall("repair", "demo", cwd=tmp_path).expect(3, "source-changed")
    write(app, {"fix.diff": diff.replace(", 7)", ", 8)")})
    env.extinstall("repair", "demo", cwd=tmp_path).expect(3, "source-changed")
    assert "other patches" in env.extinstall("sync", "--locked", cwd=app).cause["evidence"][0]
    assert env.extinstall("sync", cwd=app).expect(0).json["lock_changed"]
    assert answer(env) == "8"
