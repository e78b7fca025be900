"""-e: the verified modules go into the checkout, and Python imports the package from there."""

import pytest

from support.environments import snapshot
from support.processes import faults
from support.projects import ONE_MODULE, TWO_FLAGS, c_module, project, write

GENERATES = 'open("demo/made.py", "w").write("flags = " + repr(len(modules)))'


def test_a_checkout_is_used_in_place_repaired_and_left_by_pip_uninstall(env, tmp_path):
    checkout = project(tmp_path / "my demo é", TWO_FLAGS + GENERATES, files={"demo/older.so": "PyInit_older"})
    empty = env.snapshot()

    run = env.extinstall("-e", checkout, "--build-option=--cpp_ext", "--build-option=--cuda_ext").expect(0)

    assert run.expect(0, "stale-build").cause["evidence"] == [str(checkout / "demo" / "older.so")]
    assert env.value("demo.one", "demo.one.__file__").startswith(f"{checkout}/demo/one.")
    write(checkout, {"demo/__init__.py": "from .made import flags"})
    assert env.value("demo", "demo.flags") == "2"
    assert not faults(env.extinstall("verify", cwd=checkout).expect(0))

    write(checkout, {"one.c": c_module("one", answer=8)})
    next(checkout.glob("demo/one.*so")).unlink()
    env.extinstall("verify", "demo").expect(1)
    env.extinstall("repair").expect(0)
    assert env.value("demo.one", "demo.one.answer, demo.one.__file__").startswith(f"8 {checkout}")

    env.extinstall("-e", checkout, "--build-option=--cpp_ext", "--exact").expect(0)
    assert not list(checkout.glob("demo/two.*")) and env.value("demo", "demo.flags") == "1"

    before = snapshot(checkout)
    assert str(checkout) in env.run("-m", "pip", "list", "--editable")
    env.run("-m", "pip", "uninstall", "-y", "demo")
    assert (env.snapshot(), snapshot(checkout)) == (empty, before)


def test_a_refusal_restores_the_checkout_and_a_plain_install_replaces_the_link(env, tmp_path):
    body = f'{ONE_MODULE}\nmodules.append(Extension("top", ["top.c"]))'
    decoy = {"demo/__init__.py": "A folder of the same name, which is not the package."}
    checkout = project(tmp_path / "demo", body, arguments='package_dir={"": "src"}', files=decoy)
    init = "import os\nassert not os.environ.get('REFUSE') or 'staged' in __file__"
    write(checkout, {"top.c": c_module("top"), "src/demo/__init__.py": init})
    env.extinstall("-e", checkout).expect(0)
    assert env.value("top", "top.__file__").startswith(f"{checkout}/src/top.")
    assert not env.extinstall("-e", checkout).expect(0).json["changed"]
    write(checkout, {"top.c": c_module("top", answer=8)})
    before = env.snapshot(), snapshot(checkout)

    env.extinstall("-e", checkout, env={"REFUSE": 1}).expect(5)

    assert (env.snapshot(), snapshot(checkout)) == before
    env.extinstall(checkout).expect(0)
    assert env.value("top", "top.answer, top.__file__").startswith(f"8 {env.site}")
    assert snapshot(checkout) == before[1] and not list(env.site.glob("__editable__*"))


@pytest.mark.slow
def test_a_package_under_another_folder_name_is_refused(env, tmp_path):
    checkout = project(tmp_path / "demo", arguments='package_dir={"demo": "python"}')
    (checkout / "demo").rename(checkout / "python")
    before = env.snapshot(), snapshot(checkout)

    assert "Leave -e out" in env.extinstall("-e", checkout).expect(4).cause["fix"]

    assert (env.snapshot(), snapshot(checkout)) == before


@pytest.mark.slow
def test_it_replaces_pips_own_editable_install_and_a_module_that_would_hide_ours(env, tmp_path):
    plain = """
        from setuptools.command.build_ext import build_ext
        class Plain(build_ext):
            def get_ext_filename(self, name):
                return name.replace(".", "/") + ".so" if "BUILD_PLAIN" in os.environ else super().get_ext_filename(name)
        modules.append(Extension("demo.one", ["one.c"]))
    """
    checkout = project(tmp_path / "demo", plain, arguments='cmdclass={"build_ext": Plain}', answer=1)
    env.run("-m", "pip", "install", "--no-build-isolation", "--no-index", "-e", checkout)
    write(checkout, {"one.c": c_module("one", answer=2)})

    env.extinstall("-e", checkout, "--env", "BUILD_PLAIN=1").expect(0)

    assert [path.name for path in checkout.glob("demo/*.so")] == ["one.so"]
    assert env.value("demo.one", "demo.one.answer") == "2"
    assert not faults(env.extinstall("verify", cwd=checkout).expect(0))
