"""--user, --prefix, and a venv over a Python whose packages are not ours to change."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support.command import extinstall
from support.environments import Environment
from support.processes import faults, finish, start
from support.projects import project, pure_wheel, write
from support.wheels import c_wheel

NEVER_BUILT = "raise SystemExit('setup.py ran')"


@pytest.fixture
def base(tmp_path, monkeypatch):
    """A Python that is no venv, as in a vendor's image: the real one's library, and a site-packages of its own."""
    folder, real = tmp_path / "base", Path(os.__file__).parent
    library = folder / "lib" / real.name
    (library / "site-packages").mkdir(parents=True)
    for entry in (entry for entry in real.iterdir() if entry.name not in ("site-packages", "EXTERNALLY-MANAGED")):
        (library / entry.name).symlink_to(entry)
    (folder / "include").symlink_to(Path(sys.base_prefix, "include"))
    write(folder, {"bin/python": ""})
    (folder / "bin/python").write_bytes(Path(sys.executable).read_bytes())
    (folder / "bin/python").chmod(0o755)
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path / "user"))
    monkeypatch.delenv("PYTHONNOUSERSITE", raising=False)
    made = Environment.__new__(Environment)
    made.folder, made.python, made.site = folder, folder / "bin/python", library / "site-packages"
    said = subprocess.run([made.python, "-B", "-c", "import site; print(*site.getsitepackages())"], capture_output=True)
    if os.fsencode(made.site) not in said.stdout:
        pytest.skip("this Python cannot be moved to another prefix")
    return made


def test_a_user_install_is_verified_and_repaired_without_the_flag(base, tmp_path):
    base.extinstall(c_wheel(tmp_path / "system", answer=1)).expect(0)
    before = base.snapshot()

    base.extinstall(c_wheel(tmp_path / "new", "2.0", answer=2), "--user").expect(0)

    module = Path(base.value("demo.one", "demo.one.__file__"))
    assert tmp_path / "user" in module.parents
    assert not faults(base.extinstall("verify").expect(0))
    module.unlink()
    assert "--user" in shlex.split(base.extinstall("verify", "demo").expect(1).cause["fix"])
    base.extinstall("repair").expect(0)
    assert base.value("demo.one", "demo.one.answer") == "2"
    # That copy would hide one in the Python's own folder.
    assert "add --user" in base.extinstall(project(tmp_path / "demo", NEVER_BUILT)).expect(3, "shadowed").cause["fix"]
    assert base.snapshot() == before


def test_a_prefix_gets_the_package_and_its_dependencies_where_pip_would_put_them(env, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(pure_wheel(tmp_path / "links", "leaf", "1.0").parent))
    files = {"demo/__init__.py": "import leaf", "demo-1.0.dist-info/entry_points.txt": "[console_scripts]\nd = demo:f"}
    wheel, prefix = c_wheel(tmp_path / "wheel", requires=["leaf"], files=files), tmp_path / "opt" / "é $x"
    before = env.snapshot()

    run = env.extinstall(wheel, "--prefix", "opt/é $x", cwd=tmp_path).expect(0)

    site = prefix / env.site.relative_to(env.folder)
    assert (site / "leaf.py").is_file() and (prefix / "bin" / "d").is_file()
    export = next(item["fix"] for item in run.json["findings"] if item["code"] == "usage")
    use = f"{export}; {shlex.quote(str(env.python))} -B -c 'import demo.one'"
    assert subprocess.run(["sh", "-c", use], cwd="/").returncode == 0
    env.extinstall("verify", "demo").expect(1, "not-installed")
    (site / "demo" / "one.so").unlink()
    fix = env.extinstall("verify", "--prefix", prefix).expect(1).cause["fix"]
    assert extinstall(*shlex.split(fix)[1:]).expect(0).checks["import"] == "passed"
    assert env.snapshot() == before


def test_a_failed_install_leaves_no_new_prefix(env, tmp_path):
    env.extinstall(c_wheel(tmp_path / "bad", on_import="abort();"), "--prefix", tmp_path / "new" / "opt").expect(5)

    assert not (tmp_path / "new").exists()


def test_a_venv_hides_the_systems_copy_without_touching_or_faulting_it(base, tmp_path):
    base.run("-m", "zipfile", "-e", c_wheel(tmp_path / "vendor", "0.1", on_import="abort();"), base.site)
    base.run("-m", "venv", "--without-pip", "--system-site-packages", tmp_path / "venv")
    before, python = base.snapshot(), ["--python", tmp_path / "venv"]

    assert not faults(extinstall(c_wheel(tmp_path / "ours"), *python).expect(0))

    assert not faults(extinstall("verify", *python).expect(0))
    assert not extinstall("repair", *python).expect(0).json["changed"]
    assert base.snapshot() == before


@pytest.mark.parametrize("locked", [".", "demo"])
def test_a_folder_that_is_not_writable_is_refused_before_compiling(env, tmp_path, locked):
    env.run("-m", "zipfile", "-e", pure_wheel(tmp_path, "demo", "0.1", files={"demo/__init__.py": ""}), env.site)
    (env.site / locked).chmod(0o555)
    before = env.snapshot()

    run = finish(start(project(tmp_path / "demo", NEVER_BUILT), "--python", env.folder, privileged=False))

    assert str(env.site / locked) in run.expect(3, "not-writable").cause["message"]
    assert env.snapshot() == before


def test_places_that_cannot_work_are_usage_errors(env, tmp_path):
    source = project(tmp_path / "demo", NEVER_BUILT)

    assert "site-packages" in env.extinstall(source, "--user").expect(2, "bad-usage").cause["message"]
    assert "not a folder" in env.extinstall(source, "--prefix", source / "one.c").expect(2).cause["message"]
    assert ".pth" in env.extinstall("-e", source, "--prefix", tmp_path / "opt").expect(2).cause["message"]
    assert "folder" in env.extinstall("-e", "sample").expect(2).cause["message"]
    assert "--prefix" in env.extinstall("verify", "--prefix", tmp_path / "typo").expect(2).cause["fix"]
