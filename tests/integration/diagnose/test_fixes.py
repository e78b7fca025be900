"""Each test stages a fault with real tools, runs the command that `explain` prints, and sees the fault gone."""

import os
import re
import shlex
import shutil
import subprocess

import pytest

from extinstall.diagnose.explain import explain
from support.command import COMMAND
from support.environments import Environment, shared
from support.projects import ONE_MODULE, PYPROJECT, c_module, commit, git, project, pure_wheel, write

PIP = "python -m pip install --no-build-isolation"
ANSWER = "python -c 'import demo.one; print(demo.one.answer)'"
ANSWER_AFTER_TORCH = "python -W ignore -c 'import torch, demo.one; print(demo.one.answer)'"
#: With this line in a log, the fix is one for a machine on which extinstall does not build.
ROCM = "torch 2.4.0+rocm6.1\n"


class Terminal:
    """A shell in which the environment is active. It keeps all that it showed, as the log to explain."""

    def __init__(self, env, folder):
        write(folder / "bin", {"extinstall": f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n'})
        (folder / "bin" / "extinstall").chmod(0o755)
        self.folder, self.log = folder, ""
        path = os.pathsep.join([str(env.folder / "bin"), str(folder / "bin"), os.environ["PATH"]])
        self.variables = {"PATH": path, "VIRTUAL_ENV": str(env.folder), "PIP_DISABLE_PIP_VERSION_CHECK": "1"}

    def run(self, command, succeeds=True):
        options = {"cwd": self.folder, "env": {**os.environ, **self.variables}, "text": True, "timeout": 1500}
        done = subprocess.run(["bash", "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
        assert (done.returncode == 0) == succeeds, f"$ {command}\n{done.stdout}"
        self.log += f"$ {command}\n{done.stdout}"
        return done.stdout.strip()

    def advice(self, failing, cause):
        self.run(failing, succeeds=False)
        finding = explain(self.log)[0]
        assert finding.code == cause, self.log
        return finding.fix

    def cure(self, failing, cause):
        """See `failing` fail, and run the fix. Where that starts with words, its command follows the last colon."""
        self.run(re.sub(r"^[A-Z][a-z].*?(?:run|built): ", "", self.advice(failing, cause)))


@pytest.fixture
def terminal(env, tmp_path):
    return Terminal(env, tmp_path)


@pytest.fixture
def torch_terminal(torch_env, tmp_path):
    torch_env.inherit(shared("wheel"))
    return Terminal(torch_env, tmp_path)


def torch_project(folder, kind, file, code, first=""):
    """A project that torch builds. It includes none of torch's headers, so it compiles in a moment."""
    body = f"""
    {first}
    from torch.utils.cpp_extension import BuildExtension, {kind}
    modules.append({kind}("demo.one", ["one.cpp", "{file}"]))
    """
    files = {"one.cpp": c_module("one"), file: code}
    return project(folder, body, arguments='cmdclass={"build_ext": BuildExtension}', files=files)


@pytest.fixture
def links(terminal, tmp_path):
    """The only place where pip finds packages."""
    terminal.variables.update(PIP_NO_INDEX="1", PIP_FIND_LINKS=str(tmp_path / "links"), PIP_CONSTRAINT="")
    return tmp_path / "links"


def test_a_module_that_setup_py_imports(terminal, links, tmp_path):
    pure_wheel(links, "helper", "1.0")
    project(tmp_path / "demo", f"import helper\n{ONE_MODULE}")
    failing = "cd demo && python setup.py --version"

    terminal.cure(failing, "missing-build-requirement")

    assert terminal.run(failing) == "1.0"


def test_a_version_that_the_index_lacks(terminal, links):
    for version in ("1.1", "1.2.0.post1", "2.0"):
        pure_wheel(links, "helper", version)

    terminal.cure(f"{PIP} helper==1.2.0", "no-such-release")

    assert terminal.run("python -c 'import helper; print(helper.version)'") == "1.2.0.post1"


def test_an_empty_submodule(terminal, tmp_path):
    commit(write(tmp_path / "library", {"answer.h": "#define FROM_LIBRARY 7\n"}))
    code = '#include "third_party/library/answer.h"\n' + c_module("one", "FROM_LIBRARY")
    commit(project(tmp_path / "upstream", files={"one.c": code}))
    git(
        tmp_path / "upstream",
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "add",
        "../library",
        "third_party/library",
    )
    commit(tmp_path / "upstream")
    git(tmp_path, "clone", "-q", "upstream", "demo")
    terminal.folder, terminal.variables["GIT_ALLOW_PROTOCOL"] = tmp_path / "demo", "file"

    terminal.cure("python setup.py build_ext --inplace", "missing-submodule")

    terminal.run("python setup.py build_ext --inplace")
    assert terminal.run(ANSWER) == "7"


def test_a_cut_download_of_setup_pys_own(terminal, server, tmp_path):
    wheel = pure_wheel(server.root, "demo", "1.0")
    server.faults[wheel.name] = ["cut"]
    body = f"""
    import urllib.request
    print("Guessing wheel URL: ", "{server.url}/{wheel.name}", flush=True)
    urllib.request.urlretrieve("{server.url}/{wheel.name}", "got.whl")
    """
    project(tmp_path / "source", body)

    terminal.cure("cd source && python setup.py bdist_wheel", "fetch-failed")

    assert terminal.run("python -c 'import demo; print(demo.version)'") == "1.0"


def test_a_checkout_without_its_module(terminal, tmp_path):
    body = 'modules.append(Extension("demo._C", ["c.c"]))'
    files = {"c.c": c_module("_C"), "demo/__init__.py": "from demo import _C\n"}
    terminal.folder = project(tmp_path / "my checkout", body, files=files)
    failing = "python -c 'import demo; print(demo._C.answer)'"

    terminal.cure(failing, "shadowed")

    assert terminal.run(failing) == "42"


def test_a_checkout_in_which_setup_py_has_not_run(terminal, tmp_path):
    body = f'open("demo/version.py", "w").write("number = 7")\n{ONE_MODULE}'
    files = {"demo/__init__.py": "from .version import number\n"}
    terminal.folder = project(tmp_path / "checkout", body, files=files)
    failing = "python -c 'import demo; print(demo.number)'"

    terminal.cure(failing, "python-only")

    assert terminal.run(failing) == "7"


def test_a_pin_that_needs_another_torch(terminal, links):
    for version, torch in (("1.0", "2.1.0"), ("2.0", "2.3.0")):
        pure_wheel(links, "torch", torch)
        pure_wheel(links, "helper", version, requires=[f"torch=={torch}"])

    fix = terminal.advice("python -m pip install torch==2.1.0 helper==2.0", "dependency-conflict")
    terminal.run(fix.split("`")[1])

    assert terminal.run("python -c 'import helper; print(helper.version)'") == "1.0"


@pytest.mark.slow
def test_a_warning_that_is_treated_as_an_error(terminal, tmp_path):
    code = c_module("one") + "int unfinished(void) { int idle; return 0; }\n"
    body = 'modules.append(Extension("demo.one", ["one.c"], extra_compile_args=["-Werror"]))'
    project(tmp_path / "source", body, files={"one.c": code})

    terminal.cure(f"{PIP} ./source", "unsupported-compiler")

    assert terminal.run(ANSWER) == "42"


def test_a_standard_header_is_added_by_hand(terminal, tmp_path):
    write(tmp_path, {"src/limit.cpp": "float most = FLT_MAX;\n"})

    edit = terminal.advice("c++ -fsyntax-only src/limit.cpp", "source-version-mismatch")
    line, file = re.match(r"Add `(.*)` at the top of (\S+)\.", edit).groups()
    write(tmp_path, {file: f"{line}\n{(tmp_path / file).read_text()}"})

    terminal.run("c++ -fsyntax-only src/limit.cpp")


@pytest.mark.slow
def test_a_standard_header_is_added_by_a_port(torch_terminal, tmp_path):
    torch_project(tmp_path / "source", "CppExtension", "state.cpp", "std::uintptr_t address;\n")

    torch_terminal.cure(f"{PIP} ./source", "source-version-mismatch")

    assert torch_terminal.run(ANSWER_AFTER_TORCH) == "42"


@pytest.mark.slow
@pytest.mark.parametrize("machine", ["", ROCM], ids=["extinstall", "pip"])
def test_build_isolation(terminal, env, tmp_path, machine):
    write(env.site, {"helper.py": ""})
    project(tmp_path / "source", f"import helper\n{ONE_MODULE}", files={"pyproject.toml": PYPROJECT})
    terminal.log = machine

    terminal.cure("python -m pip install ./source", "build-isolation")

    assert terminal.run(ANSWER) == "42"


@pytest.mark.slow
@pytest.mark.parametrize("machine", ["", ROCM], ids=["extinstall", "pip"])
def test_a_package_that_was_installed_without_its_module(terminal, tmp_path, machine):
    body = 'if not os.environ.get("SKIP"):\n    modules.append(Extension("demo._C", ["c.c"]))'
    project(tmp_path / "source", body, files={"c.c": c_module("_C")})
    terminal.log = machine
    terminal.run(f"SKIP=1 {PIP} ./source")
    failing = "python -c 'import demo._C; print(demo._C.answer)'"

    terminal.cure(failing, "python-only")

    assert terminal.run(failing) == "42"


@pytest.mark.slow
def test_an_option_that_pip_has_dropped(terminal, tmp_path):
    project(tmp_path / "source")

    terminal.cure("python -m pip install ./source --install-option=--cpp_ext", "option-removed")

    assert terminal.run(ANSWER) == "42"


@pytest.mark.slow
def test_a_readme_that_the_locale_cannot_decode(terminal, tmp_path):
    project(tmp_path / "source", f'open("README.md").read()\n{ONE_MODULE}', files={"README.md": "caf\u00e9"})
    terminal.variables.update(LC_ALL="C", PYTHONCOERCECLOCALE="0", PYTHONUTF8="0")

    terminal.cure(f"{PIP} ./source", "bad-source")

    assert terminal.run(ANSWER) == "42"


@pytest.mark.slow
def test_a_setuptools_without_pkg_resources(tmp_path):
    terminal = Terminal(Environment(tmp_path / "env", "pip", "setuptools==82.0.0"), tmp_path)
    project(tmp_path / "source", f"import pkg_resources\n{ONE_MODULE}")

    terminal.cure(f"{PIP} ./source", "setuptools-incompatible")

    terminal.run(f"{PIP} ./source")
    assert terminal.run(ANSWER) == "42"


@pytest.mark.slow
def test_no_ninja(terminal, env):
    failing = f"""PATH={env.folder / "bin"} python -c 'import subprocess; subprocess.run(["ninja", "--version"])'"""

    terminal.cure(failing, "ninja-missing")

    terminal.run(failing)


@pytest.mark.slow
def test_a_cmake_that_is_too_old(terminal, tmp_path):
    terminal.run("python -m pip install cmake==3.22.6")
    write(tmp_path, {"source/CMakeLists.txt": "cmake_minimum_required(VERSION 3.26)\nproject(demo NONE)\n"})

    terminal.cure("cmake -S source -B build", "missing-build-requirement")

    terminal.run("cmake -S source -B build")


@pytest.mark.slow
def test_a_project_that_is_too_old_for_cmake(terminal, tmp_path):
    terminal.run("python -m pip install 'cmake>=4'")
    body = f'import subprocess\nsubprocess.run(["cmake", "-S.", "-Bconfigured"], check=True)\n{ONE_MODULE}'
    files = {"CMakeLists.txt": "cmake_minimum_required(VERSION 2.8)\nproject(demo NONE)\n"}
    project(tmp_path / "source", body, files=files)

    terminal.cure(f"{PIP} ./source", "source-version-mismatch")

    assert terminal.run(ANSWER) == "42"


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["nvcc-missing", "cuda-home-wrong", "no-arch"])
def test_a_cuda_build(torch_terminal, torch_env, tmp_path, cause):
    kernel = "__global__ void kernel(float *x) { x[0] = 1; }\n"
    probe = 'import subprocess; subprocess.run(["nvcc", "--version"])' if cause == "nvcc-missing" else ""
    torch_project(tmp_path / "source", "CUDAExtension", "kernel.cu", kernel, probe)
    variables = torch_terminal.variables
    if cause == "nvcc-missing":
        folders = variables["PATH"].split(os.pathsep)
        variables["PATH"] = os.pathsep.join(folder for folder in folders if not shutil.which("nvcc", path=folder))
        if not shutil.which("c++", path=variables["PATH"]):
            pytest.skip("this machine's nvcc lies beside its compiler")
    elif cause == "cuda-home-wrong":
        variables["CUDA_HOME"] = str(tmp_path / "cuda" / "bin")
    else:
        variables["CUDA_HOME"] = torch_env.extinstall("env").expect(0).json["env"]["CUDA_HOME"]

    torch_terminal.cure(f"{PIP} ./source", cause)

    assert torch_terminal.run(ANSWER_AFTER_TORCH) == "42"
