"""Modules that link to a library of their own: it must still be there after extinstall has gone."""

import subprocess

from support.projects import project, write

LINKED = """
linking = dict(libraries=["helper"], library_dirs=[{0}], runtime_library_dirs=[{1}])
modules.append(Extension("demo.one", ["one.c"], **linking))
"""


def helper(folder):
    write(folder, {"helper.c": "int defined_nowhere(void) { return 0; }"})
    subprocess.run(["cc", "-shared", "-fPIC", "helper.c", "-o", "libhelper.so"], cwd=folder, check=True)
    return repr(str(folder))


def linked(tmp_path, at_build, at_run):
    return project(tmp_path / "demo", LINKED.format(at_build, at_run), on_import="defined_nowhere();")


def test_one_beside_the_package_is_found_while_staged(env, tmp_path):
    env.extinstall(linked(tmp_path, helper(env.site / "native"), '"$ORIGIN/../native"')).expect(0)

    assert env.value("demo.one", "demo.one.answer") == "42"


def test_one_in_the_build_tree_is_refused(env, tmp_path):
    helper(tmp_path / "demo" / "native")

    env.extinstall(linked(tmp_path, '"native"', 'os.path.abspath("native")')).expect(5, "missing-system-library")


def test_one_in_the_cache_is_refused(env, tmp_path):
    folder = helper(tmp_path / "cache" / "cuda" / "lib64")

    run = env.extinstall(linked(tmp_path, folder, folder), env={"EXTINSTALL_CACHE_DIR": tmp_path / "cache"})

    run.expect(5, "missing-cuda-library")


def test_a_plain_library_may_be_declared_as_an_extension_but_a_module_must_import(env, tmp_path):
    def declared_as(name):
        return project(tmp_path / name, f'modules.append(Extension("demo.{name}", ["x.c"]))', files={"x.c": "int x;"})

    env.extinstall(declared_as("libplain")).expect(0)
    env.extinstall(declared_as("module")).expect(5, "import-failed")
