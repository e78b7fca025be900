"""Modules that link to a library of their own: it must still be there after extinstall has gone."""

import json
import subprocess

from support.by_hand import Site, library
from support.projects import ONE_MODULE, c_module, project, pure_wheel, write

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


def test_one_in_the_cache_is_refused(env, tmp_path):
    folder = helper(tmp_path / "cache" / "cuda" / "lib64")

    run = env.extinstall(linked(tmp_path, folder, folder), env={"EXTINSTALL_CACHE_DIR": tmp_path / "cache"})

    run.expect(5, "missing-cuda-library")


def test_a_plain_library_may_be_declared_as_an_extension_but_a_module_must_import(env, tmp_path):
    def declared(code):
        return project(tmp_path / "demo", 'modules.append(Extension("demo.kernels", ["x.c"]))', files={"x.c": code})

    env.extinstall(declared("int x;")).expect(0)
    run = env.extinstall(declared(c_module("other"))).expect(5, "import-failed")

    assert "PyInit_kernels" in run.cause["message"]


BUILDS_LIBRARY = 'os.system("cc -shared -fPIC -w kernel.c -o demo/libkernel.so.1")'
SHIPS_LIBRARIES = 'package_data={"demo": ["lib*"]}'


def test_a_library_that_the_build_makes_is_compiled_code_and_must_resolve(env, tmp_path):
    def building(code, body=BUILDS_LIBRARY):
        return project(tmp_path / "demo", body, arguments=SHIPS_LIBRARIES, files={"kernel.c": code})

    env.extinstall(building("int answer(void) { return 42; }")).expect(0)
    env.extinstall("verify", "demo").expect(0)

    broken = building("int gone(void); int answer(void) { return gone(); }", f"{BUILDS_LIBRARY}\n{ONE_MODULE}")
    assert "demo/libkernel.so.1 needs gone" in env.extinstall(broken).expect(5, "import-failed").cause["message"]


def test_a_vendored_library_alone_is_python_only(env, tmp_path):
    vendored = library(tmp_path / "outside" / "libvendored.so.1", "int x;")
    source = project(tmp_path / "demo", f'os.system("strip {vendored} -o demo/libx.so.1")', arguments=SHIPS_LIBRARIES)
    wheel = pure_wheel(tmp_path, "demo", "1.0", files={"libx.so": vendored.read_bytes()})

    assert env.extinstall(source).expect(5, "python-only").cause["evidence"][0] == "copied: demo/libx.so.1"
    env.extinstall(wheel).expect(5, "python-only")


def test_the_receipt_tells_compiled_files_from_copied_ones_also_after_the_cache(env, tmp_path):
    body = f'{BUILDS_LIBRARY}\nos.system("cc -shared -fPIC other.c -o x && mv x demo/librenamed.so.1")'
    source = project(tmp_path / "demo", body, arguments=SHIPS_LIBRARIES, files={"kernel.c": "", "other.c": "int y;"})
    library(source / "demo/libvendored.so.1", "int gone(void); int call(void) { return gone(); }")
    subprocess.run("cc -shared -fPIC -w kernel.c -o demo/libkernel.so.1", shell=True, cwd=source, check=True)
    env.extinstall("build", source, "-o", tmp_path / "wheels").expect(0)

    run = env.extinstall(source).expect(0)

    (receipt,) = env.site.glob("demo-*.dist-info/extinstall.json")
    assert "from the cache" in run.stderr
    assert json.loads(receipt.read_text())["compiled"] == ["libkernel.so.1", "librenamed.so.1"]


def test_a_pass_ends_when_a_library_appears_in_a_folder_that_is_searched_first(env, tmp_path):
    ahead, home = tmp_path / "ahead", tmp_path / "home"
    library(home / "libinner.so", "int inner(void) { return 0; }")
    flags = (f"-L{home}", "-linner", f"-Wl,-rpath={ahead}:$ORIGIN")
    library(home / "libhelper.so", "int inner(void); int defined_nowhere(void) { return inner(); }", *flags)
    env.extinstall(linked(tmp_path, repr(str(home)), repr(str(home)))).expect(0)
    env.extinstall("verify", "demo").expect(0)
    assert env.extinstall("verify", "demo").expect(0).json["cached"]

    library(ahead / "libinner.so", "")

    env.extinstall("verify", "demo").expect(1, "import-failed")


def test_a_verdict_rests_on_every_place_where_the_loader_looks(tmp_path):
    site, ahead = Site(tmp_path), tmp_path / "ahead"
    (ahead / "glibc-hwcaps/x86-64-v2").mkdir(parents=True)
    (ahead / "libm.so.6").symlink_to(tmp_path / "absent")
    site.module("one", flags=["-Wl,--no-as-needed", "-lm", f"-Wl,-rpath={ahead}:{tmp_path}/$LIB"])
    site.torch()
    library(site.path / "torch/lib/libc10.so", "", f"-Wl,-rpath={tmp_path}/of-torch")

    consulted = site.verify().consulted

    assert {
        ahead / "libm.so.6",
        ahead / "glibc-hwcaps/x86-64-v2",
        tmp_path / "lib64",
        tmp_path / "of-torch",
    } <= consulted
