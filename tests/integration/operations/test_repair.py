"""`extinstall repair`."""

import shutil

import pytest

from support.projects import ONE_MODULE, TWO_FLAGS, commit, project, write


def break_module(env):
    next(env.site.glob("demo/one*.so")).write_bytes(b"damaged")


def linger(env, *modules):
    """An egg of an earlier `setup.py install`, which Python finds first."""
    files = {"EGG-INFO/PKG-INFO": "Version: 0.9", "EGG-INFO/top_level.txt": "demo", "demo/__init__.py": ""}
    egg = write(env.site / "demo-0.9-py3.egg", {**files, **dict.fromkeys(modules, "")})
    write(env.site, {"easy-install.pth": f"./{egg.name}\nimport sys; sys.path.insert(0, sys.path.pop())\n"})
    return egg


def test_it_builds_the_same_commit_with_the_same_options(env, tmp_path):
    source = project(tmp_path / "fork", f'assert os.environ["MODE"] == "fast"\n{TWO_FLAGS}', answer=7)
    commit(source)
    env.extinstall(f"git+{source.as_uri()}", "--build-option=--cpp_ext", "--env=MODE=fast").expect(0)
    commit(project(source, answer=8))
    assert env.extinstall("repair").expect(0).json["changed"] is False
    break_module(env)

    assert env.extinstall("repair").expect(0).json["changed"] is True

    assert env.value("demo.one", "demo.one.answer") == "7"


@pytest.mark.parametrize("spoil", [shutil.rmtree, lambda source: project(source, answer=8)])
def test_no_other_source_is_put_in_the_place_of_a_patched_tree(env, tmp_path, spoil):
    env.extinstall(project(tmp_path / "patched", answer=7)).expect(0)
    break_module(env)
    spoil(tmp_path / "patched")
    before = env.snapshot()

    env.extinstall("repair", "demo").expect(3, "source-changed")

    assert env.snapshot() == before


def test_a_rebuild_that_loses_a_module_is_refused(env, tmp_path):
    (tmp_path / "switch").touch()
    body = f'{ONE_MODULE}\nif os.path.exists("{tmp_path}/switch"): modules.append(Extension("demo.two", ["two.c"]))'
    env.extinstall(project(tmp_path / "demo", body)).expect(0)
    break_module(env)
    (tmp_path / "switch").unlink()

    assert env.extinstall("repair", "--no-cache").expect(5, "python-only").cause["evidence"] == ["missing: demo.two"]

    assert env.value("demo.two", "demo.two.answer") == "42"


def test_a_lingering_copy_is_removed_without_a_build_unless_a_module_would_go_with_it(env, tmp_path):
    env.extinstall(project(tmp_path / "demo")).expect(0)
    shutil.rmtree(tmp_path / "demo")
    egg = linger(env, "demo/extra.so")
    env.extinstall("verify").expect(1, "duplicate-install")
    assert "demo.extra" in env.extinstall("repair").expect(3, "duplicate-install").cause["message"]
    (egg / "demo" / "extra.so").unlink()

    run = env.extinstall("repair").expect(0)

    assert (run.json["removed"], run.json["plans"], egg.exists()) == ([str(egg / "EGG-INFO")], [], False)
    assert env.value("demo.one", "demo.one.answer") == "42"


def test_several_are_repaired_all_or_none(env, tmp_path):
    env.extinstall(project(tmp_path / "demo")).expect(0)
    other = project(tmp_path / "other", ONE_MODULE.replace("demo", "other"), name="other")
    env.extinstall(other, "--env=API_TOKEN=hunter2").expect(0)
    for module in env.site.glob("*/one*.so"):
        module.unlink()
    before = env.snapshot()

    assert "repair demo" in env.extinstall("repair").expect(3).cause["fix"]
    assert env.snapshot() == before

    run = env.extinstall("repair", env={"API_TOKEN": "hunter2"}).expect(0)
    assert [plan["name"] for plan in run.json["plans"]] == ["demo", "other"]


def test_a_checkout_behind_a_link_is_not_overwritten(env, tmp_path):
    env.extinstall(project(tmp_path / "demo")).expect(0)
    (env.site / "demo").symlink_to(write((env.site / "demo").rename(tmp_path / "fork"), {"__init__.py": "mine = 1"}))

    env.extinstall("repair").expect(4, "install-failed")

    assert (tmp_path / "fork" / "__init__.py").read_text() == "mine = 1"


def test_a_later_build_is_not_taken_for_a_lingering_copy(env, tmp_path):
    env.extinstall(project(tmp_path / "demo")).expect(0)
    linger(env, "demo/one.so")

    assert "fork" in env.extinstall("repair").expect(3, "duplicate-install").cause["message"]


def test_an_inherited_switch_is_restored_and_stays_inherited(env, tmp_path):
    source = project(tmp_path / "demo", f'assert os.environ["MODE"] == "fast"\n{ONE_MODULE}')
    env.extinstall(source, env={"MODE": "fast"}).expect(0)
    break_module(env)

    env.extinstall("repair", "--no-cache").expect(0)

    assert not env.extinstall(source, env={"MODE": "fast"}).expect(0).json["changed"]
