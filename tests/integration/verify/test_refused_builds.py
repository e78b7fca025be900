"""A build that succeeds with a bad result exits 5, and the working install stays as it was."""

from pathlib import Path

import pytest

from support.projects import ONE_MODULE, PYPROJECT, TWO_FLAGS, project, pure_wheel, sdist, write

BOTH = ONE_MODULE + '\nmodules.append(Extension("demo.two", ["two.c"], optional=True))'


@pytest.fixture
def refused(env, tmp_path):
    """Install a working copy, then return a function that expects its replacement to be refused."""
    env.extinstall(project(tmp_path / "good", BOTH, answer=7)).expect(0)

    def attempt(cause, source, *options, **keywords):
        before = env.snapshot()
        run = env.extinstall(source, *options, **keywords).expect(5, cause)
        assert env.snapshot() == before
        assert env.value("demo.one", "demo.one.answer") == "7"
        assert run.json["packages"][0]["ok"] is False
        return run

    return attempt


def test_no_compiled_module(refused, tmp_path):
    source = project(tmp_path / "demo", 'wanted("--cpp_ext")  # Takes the flag and builds nothing.')

    run = refused("python-only", source, "--build-option=--cpp_ext", "--force")

    assert run.checks == {**dict.fromkeys(["symbols", "device_code", "import", "run"], "skipped"), "files": "failed"}
    kept = [Path(line.partition(": ")[2]) for line in run.json["findings"][-1]["evidence"]]
    assert [path.suffix for path in kept if path.is_file()] == [".log", ".whl"]


def test_the_flags_that_were_not_given_are_named(refused, tmp_path):
    run = refused("python-only", project(tmp_path / "demo", TWO_FLAGS))

    assert "--cpp_ext, --cuda_ext" in run.cause["fix"]


def test_one_of_several_failed_to_compile(refused, tmp_path):
    run = refused("python-only", project(tmp_path / "demo", BOTH, files={"two.c": "not C"}))

    assert run.cause["evidence"] == ["missing: demo.two"]


def test_an_expected_module_is_not_taken_from_the_old_install(refused, tmp_path):
    run = refused("python-only", project(tmp_path / "demo"), "--expect", "demo.two")

    assert run.cause["evidence"] == ["missing: demo.two"]


def test_stale_binaries_in_the_source_do_not_count(refused, env, tmp_path):
    source = project(tmp_path / "demo", arguments='package_data={"demo": ["*.so"]}')
    env.run("-c", f"import os; os.chdir({str(source)!r}); os.system('{env.python} -B setup.py build build_ext -i')")
    assert list(source.glob("demo/one*.so")) and list(source.glob("build/lib*/demo/one*.so"))
    project(source, "", arguments='package_data={"demo": ["*.so"]}')

    refused("python-only", source)


def test_stale_binaries_in_an_archive_do_not_count(refused, tmp_path):
    body = 'assert not os.path.exists("build/lib.stale")'
    source = project(tmp_path / "demo", body, files={"build/lib.stale/demo/one.so": ""})

    refused("python-only", sdist(source, tmp_path / "demo-1.0.tar.gz"))


def test_modules_that_pyproject_declares_are_expected(refused, env, tmp_path):
    if int(env.value("setuptools", "setuptools.__version__").partition(".")[0]) < 75:
        pytest.skip("this setuptools has no ext-modules table")
    declared = """
[project]
name = "demo"
version = "1.0"
[tool.setuptools]
packages = ["demo"]
ext-modules = [{name = "demo.one", sources = ["one.c"]}, {name = "demo.two", sources = ["two.c"], optional = true}]
"""
    source = project(tmp_path / "demo", files={"pyproject.toml": PYPROJECT + declared, "two.c": "not C"})
    (source / "setup.py").unlink()

    assert refused("python-only", source).cause["evidence"] == ["missing: demo.two"]


def test_a_module_that_does_not_import(refused, tmp_path):
    run = refused("import-failed", project(tmp_path / "demo", on_import="defined_nowhere();"))

    assert "undefined symbol: defined_nowhere" in run.cause["evidence"]
    assert (run.checks["files"], run.checks["import"], run.checks["run"]) == ("passed", "failed", "skipped")


@pytest.mark.parametrize(
    ("on_import", "words"),
    [
        ("raise(SIGSEGV);", "crashed with SIGSEGV"),
        ("_exit(0);", "ended the process with status 0"),
        ("sleep(600);", "hung"),
        ("Py_AtExit(abort);", "crashed with SIGABRT"),
    ],
)
def test_a_crash_or_a_hang_is_a_finding(refused, tmp_path, on_import, words):
    run = refused("crash", project(tmp_path / "demo", on_import=on_import), "--check-timeout", "5")

    assert words in run.cause["message"]


def test_a_wheel_that_leans_on_the_old_install_is_rolled_back(env, tmp_path):
    old = project(tmp_path / "old", arguments='py_modules=["helper"]', files={"helper.py": ""})
    env.extinstall(old).expect(0)
    before = env.snapshot()

    new = project(tmp_path / "new", version="2.0", files={"demo/__init__.py": "import helper"})
    run = env.extinstall(new).expect(5, "import-failed")

    assert "Installing demo 2.0" in run.stderr
    assert env.snapshot() == before


def test_an_install_that_python_would_not_import_is_rolled_back(refused, tmp_path):
    ahead = write(tmp_path / "ahead", {"demo/__init__.py": ""})

    run = refused("shadowed", project(tmp_path / "demo"), env={"PYTHONPATH": ahead})

    assert str(ahead) in run.cause["message"]


def test_the_build_layer_is_not_there_when_the_module_is_tried(refused, tmp_path):

    links = pure_wheel(tmp_path / "links", "buildtool", "1.0").parent
    files = {
        "pyproject.toml": PYPROJECT.replace('"setuptools"]', '"buildtool"]'),
        "demo/__init__.py": "import buildtool",
    }
    source = project(tmp_path / "demo", f"import buildtool\n{ONE_MODULE}", files=files)

    run = refused("import-failed", source, env={"PIP_FIND_LINKS": links, "PIP_NO_INDEX": 1})

    assert "No module named 'buildtool'" in run.cause["message"]


def test_a_cpu_only_build_under_cuda_ext(torch_env, tmp_path):
    source = project(tmp_path / "demo", TWO_FLAGS)  # Its --cuda_ext module is plain C.
    before = torch_env.snapshot()

    run = torch_env.extinstall(source, "--cuda-ext").expect(5, "cpu-only-build")

    assert (run.checks["files"], run.checks["device_code"]) == ("passed", "failed")
    assert torch_env.snapshot() == before
