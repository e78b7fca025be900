"""What a build makes works once its private copy is gone, as it would had it been built in the user's folder."""

import os
import shutil
import subprocess

import pytest

from support.environments import snapshot
from support.projects import ONE_MODULE, c_module, project, sdist, write

CALLS_HELPER = {"answer": "helper()", "on_import": "int helper(void);"}
LIBRARIES = {
    "helper.c": "int inner(void);\nint helper(void) { return inner(); }",
    "inner.c": "int inner(void) { return 2; }",
}
MAKES_LIBRARIES = """
os.makedirs(lib := os.path.abspath({folder!r}), exist_ok=True)
assert not os.system(f"cc -shared -fPIC inner.c -o {{lib}}/libinner.so.1 -Wl,-soname=libinner.so.1")
assert not os.system(f"cc -shared -fPIC helper.c {{lib}}/libinner.so.1 -o {{lib}}/libhelper.so -Wl,-rpath={{lib}}")
"""
LINKS = """
lib = os.path.abspath({folder!r})
modules.append(Extension("demo.one", ["one.c"], libraries=["helper"], library_dirs=[lib], runtime_library_dirs=[lib]))
"""
NAMES_ITS_FOLDER = """
open("demo/config.py", "w").write(f"HOME = {os.getcwd()!r}")
modules.append(Extension("demo.one", ["one.c"], define_macros=[("TABLE", f'"{os.getcwd()}/table.txt"')]))
"""
LOADS_LATE = """
os.makedirs("out", exist_ok=True)
assert not os.system("cc -shared -fPIC inner.c -o out/libinner.so")
open("demo/config.py", "w").write(f"HOME = {os.getcwd()!r}")
"""
LATE = "import ctypes\nfrom .config import HOME\ndef inner(): return ctypes.CDLL(HOME + '/out/libinner.so').inner()"


def compile_helper(folder, value):
    folder.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libhelper.so"]
    subprocess.run(command, input=f"int helper(void) {{ return {value}; }}", text=True, check=True)


@pytest.mark.parametrize(("folder", "packed"), [("lib", False), ("../core", False), ("lib", True)])
def test_libraries_that_the_build_made_and_links_by_rpath_go_into_the_package(env, tmp_path, folder, packed):
    body = (MAKES_LIBRARIES + LINKS).format(folder=folder)
    source = project(tmp_path / "top/demo", body, files=LIBRARIES, **CALLS_HELPER)
    compile_helper(source / folder, "1")  # An earlier build's.
    before = snapshot(source.parent)

    env.extinstall(sdist(source, tmp_path / "demo-1.0.tar.gz") if packed else source).expect(0)

    assert snapshot(source.parent) == before
    assert env.value("demo.one", "demo.one.answer") == "2"
    env.run("-m", "pip", "uninstall", "-y", "demo")
    assert not (env.site / "demo").exists()


def test_a_vendored_library_is_found_in_the_users_folder(env, tmp_path):
    source = project(tmp_path / "my research/demo", LINKS.format(folder="native"), **CALLS_HELPER)
    compile_helper(source / "native", "7")

    env.extinstall(source).expect(0)

    assert env.value("demo.one", "demo.one.answer") == "7"
    assert not list(env.site.glob("demo/lib*"))


def test_a_path_of_the_folder_leads_to_that_folder_and_not_to_another_copy(env, tmp_path):
    reads = {"on_import": 'FILE *table = fopen(TABLE, "r");', "answer": "fgetc(table) - '0'"}
    first = project(tmp_path / "research é/demo", NAMES_ITS_FOLDER, files={"table.txt": "5"}, **reads)
    second = shutil.copytree(first, tmp_path / "other")

    for source in (first, second):
        env.extinstall(source).expect(0)
        assert env.value("demo.one, demo.config", "demo.one.answer, demo.config.HOME") == f"5 {source}"
        shutil.rmtree(source)


def test_a_file_name_in_a_message_does_not_tie_the_wheel_to_the_folder(env, tmp_path):
    body = 'modules.append(Extension("demo.one", ["one.c"], extra_compile_args=["-include", os.path.abspath("a.h")]))'
    files = {"a.h": "const char *where = __FILE__;"}
    first, second = (project(tmp_path / name, body, files=files) for name in "ab")
    env.extinstall(first).expect(0)

    assert not env.extinstall(second).expect(0).json["changed"]


def test_a_library_that_is_loaded_from_the_folder_needs_an_editable_install(env, tmp_path):
    files = {**LIBRARIES, "demo/__init__.py": LATE}
    source = project(tmp_path / "demo", LOADS_LATE + ONE_MODULE, files=files)

    assert env.extinstall(source).expect(4, "bad-source").cause["evidence"] == ["out/libinner.so"]

    for value in "23":
        write(source, {"inner.c": f"int inner(void) {{ return {value}; }}"})
        env.extinstall("-e", source).expect(0)
        assert env.value("demo", "demo.inner()") == value
    assert not env.extinstall("-e", source).expect(0).json["changed"]


def test_editable_gets_all_that_the_build_writes_in_its_folder_even_after_a_cached_build(env, tmp_path):
    body = """
open("demo/config.py", "w").write("LEVEL = 2")
open("demo/table.bin", "w").write("3")
os.path.lexists("demo/data") or os.symlink("../data", "demo/data")
assert not os.system("cc -shared -fPIC -Wl,-soname=libh.so.1 inner.c -o demo/libh.so.1.0; ln -sf libh.so.1.0 demo/libh.so.1")
modules.append(Extension("demo.one", ["one.c"]))
"""  # noqa: E501
    files = {**LIBRARIES, "demo/config.py": "LEVEL = 1  # Mine.", "data/a.txt": "old"}
    source = project(tmp_path / "demo", body, files=files, arguments='package_data={"demo": ["data/*", "libh*"]}')
    env.extinstall(source).expect(0)

    run = env.extinstall("-e", source).expect(0)

    assert env.value("demo.config", "demo.config.LEVEL") == "2"
    assert (source / "demo/table.bin").read_text() == "3"
    assert [os.readlink(source / "demo" / name) for name in ("data", "libh.so.1")] == ["../data", "libh.so.1.0"]
    [kept] = next(item["evidence"] for item in run.json["findings"] if "overwrote" in item["message"])
    with open(kept.partition(": ")[2]) as old:
        assert old.read() == "LEVEL = 1  # Mine."
    assert not env.extinstall("-e", source).expect(0).json["changed"]


def test_editable_takes_a_module_that_is_built_in_place_and_never_packed(env, tmp_path):
    body = """
        import sysconfig
        assert not os.system(f"cc -shared -fPIC -I{sysconfig.get_path('include')} one.c -o demo/one.so")
    """
    source = project(tmp_path / "demo", body, files={"demo/__init__.py": "from . import one"})
    env.extinstall("-e", source).expect(0)
    assert env.value("demo", "demo.one.answer") == "42"
    env.extinstall("verify", "demo").expect(0)

    write(source, {"one.c": c_module("one", "defined_nowhere()")})
    before = env.snapshot(), snapshot(source)
    env.extinstall("-e", source).expect(5)
    assert (env.snapshot(), snapshot(source)) == before


@pytest.mark.parametrize("options", [[], ["-e"]])
def test_a_versioned_library_beside_its_module(env, tmp_path, options):
    body = """
        from setuptools.command.build_ext import build_ext
        class Build(build_ext):
            def build_extension(self, module):
                os.makedirs(out := os.path.dirname(os.path.abspath(self.get_ext_fullpath(module.name))), exist_ok=True)
                assert not os.system(f"cc -shared -fPIC inner.c helper.c -Wl,-soname=libh.so.1 -o {out}/libh.so.1.0")
                assert not os.system(f"cd {out}; ln -s libh.so.1.0 libh.so.1; ln -s libh.so.1 libh.so")
                module.extra_link_args = [f"-L{out}", "-lh", "-Wl,-rpath=$ORIGIN"]
                super().build_extension(module)
        modules.append(Extension("demo.one", ["one.c"]))
    """
    source = project(
        tmp_path / "demo", body, arguments='cmdclass={"build_ext": Build}', files=LIBRARIES, **CALLS_HELPER
    )

    env.extinstall(*options, source).expect(0)

    assert env.value("demo.one", "demo.one.answer") == "2"
