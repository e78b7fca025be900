"""`extinstall verify NAME`."""

import shlex

import pytest

from support.command import extinstall
from support.projects import TWO_FLAGS, project


@pytest.fixture
def installed(env, tmp_path):
    env.extinstall(project(tmp_path / "demo", TWO_FLAGS), "--build-option=--cpp_ext").expect(0)
    return env


def test_a_sound_package_passes_even_from_inside_its_source(installed, tmp_path):
    before = installed.snapshot()

    run = installed.extinstall("verify", "demo", cwd=tmp_path / "demo").expect(0)

    assert run.checks["files"] == run.checks["import"] == "passed"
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
