"""`extinstall verify` on small C modules."""

import os
import shlex

import pytest

from support import fakes
from support.command import extinstall
from support.projects import TWO_FLAGS, project, write


@pytest.fixture
def installed(env, tmp_path):
    env.extinstall(project(tmp_path / "demo", TWO_FLAGS), "--build-option=--cpp_ext").expect(0)
    return env


def test_a_sound_package_passes_even_from_inside_its_source(installed, tmp_path):
    before = installed.snapshot()

    run = installed.extinstall("verify", "demo", cwd=tmp_path / "demo").expect(0)

    assert run.checks["files"] == run.checks["import"] == run.checks["symbols"] == "passed"
    assert (run.cause["code"], run.cause["severity"]) == ("shadowed", "warning")
    assert installed.snapshot() == before
    installed.extinstall("verify", "demo", "--require-gpu").expect(1, "not-run")


@pytest.mark.parametrize(
    ("pattern", "damage", "cause"),
    [
        ("demo/one*.so", lambda path: path.unlink(), "python-only"),
        ("demo/one*.so", lambda path: path.write_bytes(path.read_bytes()[:3000]), "files-changed"),
        ("demo/__init__.py", lambda path: path.write_text("edited = True"), "files-changed"),
    ],
)
def test_damage_is_found_and_the_fix_mends_it(installed, pattern, damage, cause):
    damage(next(installed.site.glob(pattern)))

    run = installed.extinstall("verify", "demo").expect(1, cause)

    assert run.checks["files"] == "failed"
    extinstall(*shlex.split(run.cause["fix"])[1:]).expect(0)
    installed.extinstall("verify", "demo").expect(0)


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1}', '{"format": 99}'])
def test_a_damaged_receipt(installed, text):
    next(installed.site.glob("demo-*/extinstall.json")).write_text(text)

    installed.extinstall("verify", "demo").expect(1, "bad-receipt")


@pytest.mark.parametrize(("body", "code"), [('modules.append(Extension("demo.one", ["one.c"]))', 0), ("", 1)])
def test_a_package_that_pip_installed(env, tmp_path, body, code):
    env.run("-m", "pip", "install", "--no-build-isolation", project(tmp_path / "demo", body))

    env.extinstall("verify", "demo").expect(code, "python-only" if code else None)


def test_a_pass_is_reused_only_while_nothing_that_it_rests_on_changes(env, tmp_path):
    library = write(tmp_path / "library", {"helper.py": "sound = True"})
    env.inherit(library)
    env.extinstall(project(tmp_path / "demo", files={"demo/__init__.py": "from helper import sound"})).expect(0)

    def cached(*options, **variables):
        run = env.extinstall("verify", *options, env=variables).expect(0)
        assert run.json["cached"] == run.json["packages"][0]["cached"] and run.checks["import"] == "passed"
        return run.json["cached"]

    assert [cached(), cached(), cached(UNRELATED=1)] == [False, True, True]
    assert not cached("--no-cache")
    assert not cached("--check-timeout", "60")
    for variables in ({"PYTHONPATH": tmp_path}, {"CUDA_VISIBLE_DEVICES": 0}, fakes.driver(tmp_path / "driver", 9, 0)):
        assert [cached(**variables), cached(**variables), cached()] == [False, True, False]
    write(env.site, {"new-1.dist-info/METADATA": ""})
    assert [cached(), cached()] == [False, True]

    before = (library / "helper.py").stat()
    write(library, {"helper.py": "round = True"})
    os.utime(library / "helper.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    for _ in range(2):
        assert not env.extinstall("verify").expect(1, "import-failed").json["cached"]


def test_a_damaged_or_unwritable_cache_costs_only_time(installed, tmp_path):
    own = {"EXTINSTALL_CACHE_DIR": tmp_path / "cache"}
    installed.extinstall("verify", env=own).expect(0)
    next((tmp_path / "cache" / "results").glob("*.json")).write_text('{"format": 1, "paths": 7}')

    assert not installed.extinstall("verify", env=own).expect(0).json["cached"]
    installed.extinstall("verify", env={"EXTINSTALL_CACHE_DIR": "/dev/null/cache"}).expect(0)
