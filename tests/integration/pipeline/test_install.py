"""Installing, installing again, and what is left behind."""

import hashlib
import json
import os
import pty
import subprocess
import sys

import pytest

from support.command import COMMAND
from support.environments import Environment, snapshot
from support.projects import ONE_MODULE, TWO_FLAGS, c_module, project, pure_wheel, write


def receipt_of(env):
    return json.loads(next(env.site.glob("demo-*.dist-info/extinstall.json")).read_text())


def test_pip_uninstall_removes_everything_with_the_receipt(env, tmp_path):
    source = project(tmp_path / "demo", arguments='entry_points={"console_scripts": ["demo = os:getcwd"]}')
    untouched, before = snapshot(source), env.snapshot()

    run = env.extinstall(source).expect(0)

    assert run.checks["files"] == run.checks["import"] == "passed"
    assert run.checks["device_code"] == run.checks["run"] == "skipped"
    assert snapshot(source) == untouched
    assert str(env.python) in (env.folder / "bin" / "demo").read_text()
    assert f"demo @ {source.as_uri()}" in env.run("-m", "pip", "freeze")
    receipt, binary = receipt_of(env), next(env.site.glob("demo/one*.so"))
    assert (receipt["format"], receipt["source"]["location"]) == (1, str(source))
    assert receipt["files"][f"demo/{binary.name}"] == hashlib.sha256(binary.read_bytes()).hexdigest()
    env.run("-m", "pip", "uninstall", "-y", "demo")
    assert env.snapshot() == before


def test_only_a_change_or_a_fault_builds_again(env, tmp_path):
    source = project(tmp_path / "demo")

    def builds(*options):
        run = env.extinstall(source, *options).expect(0)
        assert run.json["changed"] == ("Building demo" in run.stderr)
        return run.json["changed"]

    assert builds()
    assert not builds()
    assert builds("--force")
    write(source, {"one.c": c_module("one", answer=43)})
    assert builds()
    assert env.value("demo.one", "demo.one.answer") == "43"
    next(env.site.glob("demo/one*.so")).write_bytes(b"")
    assert env.extinstall(source).expect(0).json["changed"]  # From the wheel cache.
    assert builds("--env", "CFLAGS=-O1")


def test_an_inherited_switch_is_a_change(env, tmp_path):
    source = project(tmp_path / "demo", f'{ONE_MODULE}\nos.getenv("WITH_TWO")')
    env.extinstall(source).expect(0)

    assert env.extinstall(source, env={"WITH_TWO": 1}).expect(0).json["changed"]


def test_a_computed_name_is_not_taken_from_the_folder(env, tmp_path):
    env.run("-m", "pip", "install", pure_wheel(tmp_path / "links", "utils", "3.0"))
    source = project(tmp_path / "utils")
    (source / "setup.py").write_text((source / "setup.py").read_text().replace("name='demo'", "name='DEMO'.lower()"))

    env.extinstall(f"utils @ {source}").expect(3, "wrong-package")
    env.extinstall(source).expect(0)

    assert env.value("utils, demo.one", "utils.version") == "3.0"
    assert not env.extinstall(source).expect(0).json["changed"]


def test_a_closed_pipe_does_not_turn_success_into_failure(env, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)

    done = subprocess.run([*COMMAND, project(tmp_path / "demo"), "--python", env.folder], stdout=writer, stderr=writer)

    assert done.returncode == 0
    assert env.value("demo.one", "demo.one.answer") == "42"


def test_features_add_up_unless_exact(env, tmp_path):
    source = project(tmp_path / "demo", TWO_FLAGS.replace("--cuda_ext", "--more_ext"))

    def modules(*options):
        env.extinstall(source, *options).expect(0)
        return sorted(path.name[:3] for path in env.site.glob("demo/*.so"))

    assert modules("--cpp-ext") == ["one"]
    assert modules("--more_ext") == ["one", "two"]
    assert modules("--feature", "demo:more-ext", "--exact") == ["two"]


def test_what_pip_installed_is_replaced_whole(env, tmp_path):
    old = project(tmp_path / "old", version="0.9", files={"demo/gone/__init__.py": "", "demo/old.py": ""})
    env.run("-m", "pip", "install", "--no-build-isolation", old)

    env.extinstall(project(tmp_path / "new", answer=1)).expect(0)

    assert [path.name for path in env.site.glob("demo-*")] == ["demo-1.0.dist-info"]
    assert not list(env.site.glob("demo/**/old*"))
    assert env.value("demo.one", "demo.one.answer") == "1"


def test_an_egg_and_a_develop_link_are_replaced(env, tmp_path):
    checkout = write(tmp_path / "checkout", {"demo/__init__.py": "", "demo.egg-info/PKG-INFO": "Name: demo\n"})
    files = {
        "demo-0.1-py3.8.egg/demo/__init__.py": "",
        "demo-0.1-py3.8.egg/EGG-INFO/PKG-INFO": "Name: demo\nVersion: 0.1\n",
        "demo.egg-link": f"{checkout}\n.",
        "easy-install.pth": f"./demo-0.1-py3.8.egg\n./other.egg\n{checkout}\n",
    }
    write(env.site, files)
    untouched = snapshot(checkout)

    env.extinstall(project(tmp_path / "demo")).expect(0)

    assert (env.site / "easy-install.pth").read_text() == "./other.egg\n"
    assert sorted(path.name for path in env.site.glob("demo*")) == ["demo", "demo-1.0.dist-info"]
    assert snapshot(checkout) == untouched


def test_build_makes_a_wheel_that_installs_later(env, tmp_path):
    before = env.snapshot()

    run = env.extinstall("build", project(tmp_path / "demo"), "-o", tmp_path / "out").expect(0)

    assert env.snapshot() == before
    (wheel,) = (tmp_path / "out").iterdir()
    assert run.json["wheels"] == [str(wheel)]
    assert env.extinstall(wheel, "--offline").expect(0).json["changed"]
    assert receipt_of(env)["source"]["location"] == str(tmp_path / "demo")
    assert not env.extinstall(wheel).expect(0).json["changed"]
    other = wheel.rename(wheel.with_name("demo-1.0-cp36-cp36m-linux_x86_64.whl"))
    env.extinstall(other).expect(3, "wheel-mismatch")


def test_a_pure_wheel_is_refused(env, tmp_path):
    env.extinstall(pure_wheel(tmp_path, "demo", "1.0")).expect(5, "python-only")


def test_plan_runs_no_setup_py_and_changes_nothing(env, tmp_path):
    source = project(tmp_path / "demo", "raise SystemExit('ran')" + TWO_FLAGS)
    before = env.snapshot()

    run = env.extinstall("plan", source, "--build-option", "--cpp_ext", as_json=False)

    assert run.code == 0
    assert "--config-settings=--build-option=--cpp_ext" in run.stdout
    assert str(env.python) in run.stderr
    assert env.snapshot() == before


def test_a_failed_build_shows_the_first_error_and_keeps_the_log(env, tmp_path):
    before = env.snapshot()

    run = env.extinstall(project(tmp_path / "demo", files={"one.c": "#include <absent.h>\n"})).expect(4, "build-failed")

    assert "absent.h" in run.cause["evidence"][0]
    with open(run.cause["message"].rpartition(" ")[2]) as log:
        assert "running build_ext" in log.read()
    assert env.snapshot() == before


def test_odd_characters_in_every_path(tmp_path):
    odd = tmp_path / "a b'$é"
    (odd / "tmp").mkdir(parents=True)
    env = Environment(odd / "env", "pip", "setuptools", python=sys.executable)

    env.extinstall(project(odd / "demo"), env={"TMPDIR": odd / "tmp", "EXTINSTALL_CACHE_DIR": odd / "cache"}).expect(0)

    assert env.value("demo.one", "demo.one.answer") == "42"
    assert not list((odd / "tmp").iterdir())


def test_secrets_stay_out_of_the_output_the_log_and_the_receipt(env, tmp_path):
    options = ["--env", "API_TOKEN=hunter2", "--env", "MIRROR=https://me:hunter2@example.invalid/"]

    run = env.extinstall(project(tmp_path / "demo"), *options, "-v").expect(0)

    assert "API_TOKEN" in run.stderr  # -v shows the log, which starts with the variables.
    assert "hunter2" not in run.stdout + run.stderr + json.dumps(receipt_of(env))


def test_a_terminal_gets_a_bar_and_a_pipe_gets_lines(env, tmp_path):
    source = project(tmp_path / "demo")
    plain = env.extinstall(source).expect(0).stderr
    assert "1 of 1 files compiled" in plain and "\x1b" not in plain

    ours, theirs = pty.openpty()
    command = [*COMMAND, source, "--force", "--python", env.folder]
    child = subprocess.Popen(command, stdout=theirs, stderr=theirs, env={**os.environ, "TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError):  # How Linux says that the other end has closed.
        while True:
            shown += os.read(ours, 4096)
    assert child.wait() == 0
    assert b"1 of 1 files" in shown and b"\x1b[" in shown
