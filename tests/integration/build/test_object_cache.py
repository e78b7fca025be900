"""What the object cache reuses, and what it must not. With the real ccache and sccache, as extinstall fetches them."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from extinstall.build.compile.attempts import Tuning
from extinstall.build.compile.call import Call
from extinstall.build.compile.header_names import HeaderNames
from extinstall.build.compile.object_cache import Compilers, ObjectCache, find_object_cache, started
from extinstall.build.compile.pool import Pool
from extinstall.build.compile.portable import PortablePaths
from extinstall.build.compile.porter import Porter
from extinstall.build.compile.times import CompileTimes, read_times
from extinstall.environment.index import Index
from extinstall.environment.probe import probe_environment
from extinstall.model.inputs import SOURCE_FOLDER, has_input
from extinstall.reporting import Reporter
from extinstall.toolchain.conda import Conda
from support.environments import TORCH, Environment, shared
from support.projects import c_module, project, write

BODY = """
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension
here = os.path.dirname(os.path.abspath(__file__))
sources = ["csrc/one.cpp", os.path.join(here, "csrc/kept.cpp"), "csrc/kernel.cu"]
modules.append(CUDAExtension("demo.one", sources, include_dirs=[os.path.join(here, "include")]))
if wanted("--two"):
    modules.append(CppExtension("demo.two", ["more/two.cpp"]))
"""
USES_HEADERS = "#include <torch/version.h>\n#include <own.h>\n#include <installed.h>\n"


def with_own_torch(folder):
    """An environment that has torch at a path of its own."""
    env = Environment(folder, "pip")
    (folder / "packages").symlink_to(shared(TORCH))
    env.inherit(folder / "packages")
    write(folder, {"include/installed.h": ""})
    return env


@pytest.mark.torch
@pytest.mark.parametrize("tool", ["ccache", pytest.param("sccache", marks=pytest.mark.slow)])
def test_another_checkout_in_another_environment_compiles_only_what_is_new(tmp_path, request, tool):
    files = {"csrc/one.cpp": c_module("one", 1), "more/two.cpp": c_module("two"), "include/own.h": ""}
    files.update({"csrc/kept.cpp": USES_HEADERS, "csrc/kernel.cu": USES_HEADERS + "__global__ void kernel() {}"})
    source = project(tmp_path / "demo", BODY, arguments='cmdclass={"build_ext": BuildExtension}', files=files)
    # g++, noting each call. nvcc calls it too.
    calls = tmp_path / "calls"
    compiler = write(tmp_path, {"bin/g++": f'#!/bin/sh\necho "$@" >> {calls}\nexec {shutil.which("g++")} "$@"\n'})
    (compiler / "bin/g++").chmod(0o755)
    variables = {"CXX": compiler / "bin/g++", "CC": compiler / "bin/g++", "CCACHE_DIR": tmp_path / "ccache"}
    variables["EXTINSTALL_OBJECT_CACHE"] = ""
    if tool == "sccache":
        request.getfixturevalue("bucket")
        variables.update(SCCACHE_BUCKET="team", SCCACHE_REGION="us-east-1")

    def compiled(env, *arguments):
        calls.write_text("")
        assert env.extinstall(*arguments, "--arch", "8.0", env=variables).expect(0).codes == ["not-run"]
        lines = [line for line in calls.read_text().splitlines() if "-c" in line.split() and "-E" not in line.split()]
        return [name for name in ("one", "kept", "kernel", "two") if any(f"{name}.o" in line for line in lines)]

    first, second = with_own_torch(tmp_path / "first"), with_own_torch(tmp_path / "envs" / "second")
    assert compiled(first, source) == ["one", "kept", "kernel"]
    inputs, times = inputs_of(first), read_times("demo")
    other = shutil.copytree(source, tmp_path / "deeper" / "clone")
    write(other, {"csrc/one.cpp": c_module("one", 2), "submodule/new.h": ""})

    assert compiled(second, other, "--build-option=--two") == ["one", "two"]

    assert second.value("torch, demo.one", "demo.one.answer") == "2"
    assert str(first.folder) not in json.dumps(inputs_of(second))
    assert inputs_of(second)["file"]["$PREFIX/include/installed.h"] == inputs["file"]["$PREFIX/include/installed.h"]
    assert not has_input(inputs_of(second), SOURCE_FOLDER)
    assert "torch" in inputs["package"] and inputs_of(second)["package"] == inputs["package"]
    if tool == "ccache":  # sccache does not tell a hit from a compile as short as these.
        assert read_times("demo")["csrc/kernel.cu"] == times["csrc/kernel.cu"]
        assert read_times("demo")["csrc/one.cpp"] != times["csrc/one.cpp"]


def inputs_of(env):
    return json.loads(next(env.site.glob("demo-*.dist-info/extinstall.json")).read_text())["inputs"]


SOURCE = """
#include <torch/version.h>
#include <system.h>
#include <own.h>
#include "../shared/common.h"
#if __has_include(<optional.h>)
#include <optional.h>
#endif
int values[] = {TORCH, SYSTEM, OWN, COMMON};
"""
#: An environment and a scratch folder. Each header gives `values` one number.
FILES = {
    "site/torch/include/torch/version.h": "#define TORCH 1\n#warning old\nconst char *torch_file = __FILE__;\n",
    "site/torch/include/other/unused.h": "",
    "include/system.h": "#define SYSTEM 1",
    "work/source/demo/csrc/a.cpp": SOURCE,
    "work/source/demo/include/own.h": "#define OWN 1",
    "work/source/demo/shared/common.h": '#if __has_include("more.h")\n#include "more.h"\n#endif\n#define COMMON 1',
}


class Build:
    """One file's compile through the job pool and ccache, with an environment and a source of its own."""

    def __init__(self, folder, ccache, files=(), flags=(), compiler="one", cpu="one"):
        write(folder, {**FILES, **dict(files)})
        work, tree = folder / "work", folder / "work/source/demo"
        (cwd := tree / "build/temp").mkdir(parents=True)
        paths = PortablePaths(work, tree, {"site-packages": folder / "site", "environment": folder})
        includes = [f"-I{folder}/site/torch/include", f"-I{tree}/include", "-isystem", f"{folder}/include"]
        arguments = "-MMD", "-MF", "a.o.d", *includes, *flags, "-c", f"{tree}/csrc/a.cpp", "-o", f"{cwd}/a.o"

        def run(order):
            env = {name: value for name, value in {**os.environ, **order["env"]}.items() if value is not None}
            done = subprocess.run(order["run"], env=env, cwd=order["folder"], capture_output=True, text=True)
            return {"code": done.returncode, "said": done.stderr}

        with started(ccache, work, Reporter()) as variables:
            compilers = Compilers(compiler, "", processors=cpu)
            objects = ObjectCache(ccache, variables, compilers, paths, HeaderNames(tree, tree.parent))
            pool = Pool(1, Tuning(objects=objects), CompileTimes(tree), Porter())
            outcome = pool.compile(Call(("g++",), arguments, cwd, False), run)
        assert outcome["exit"] == 0 and not pool.tally.fell_back, outcome["say"]
        self.said, self.object = outcome["say"], (cwd / "a.o").read_bytes()
        self.was_compiled = bool(pool.times.measured())


@pytest.fixture(scope="module")
def ccache(tmp_path_factory):
    work = tmp_path_factory.mktemp("fetching")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EXTINSTALL_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))
        patch.setenv("EXTINSTALL_OBJECT_CACHE", "ccache")
        return find_object_cache(Conda(Index(probe_environment(sys.executable, work), False, Reporter()), work))


@pytest.fixture
def again(tmp_path, ccache, monkeypatch):
    """Compile once, and return a function that does so in another place. The first one's files stay."""
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    monkeypatch.setattr("extinstall.build.compile.slots._GATHERING", 0)
    # Shorter than the path through the links, since GCC then prefers it for a system header.
    with tempfile.TemporaryDirectory(dir="/tmp") as first:
        assert Build(Path(first), ccache).was_compiled
        yield lambda **changes: Build(tmp_path / "second", ccache, **changes)


def test_a_hit_names_files_that_the_user_can_find(again, tmp_path):
    build = again()

    assert not build.was_compiled
    assert f"\n{tmp_path}/second/site/torch/include/torch/version.h:2:2: warning" in build.said
    assert b"/site-packages/torch/include/torch/version.h\0" in build.object


@pytest.mark.parametrize(
    "name",
    [
        "site/torch/include/torch/version.h",  # Edited.
        "include/system.h",
        "work/source/demo/include/own.h",
        "site/torch/include/own.h",  # Hides another.
        "work/source/demo/include/system.h",
        "site/torch/include/optional.h",  # Was asked for, and missing.
        "work/source/demo/shared/more.h",
    ],
)
def test_a_changed_or_a_new_header_is_compiled(again, name):
    hidden = next((text for path, text in FILES.items() if Path(path).name == Path(name).name), "")

    assert b"the new header" in again(files={name: f'{hidden}\nconst char *mark = "the new header";'}).object


@pytest.mark.parametrize("change", [{"flags": ["-O2"]}, {"flags": ["-DMORE"]}, {"compiler": "another"}])
def test_other_flags_or_another_compiler_miss(again, change):
    assert again(**change).was_compiled


@pytest.fixture
def build(tmp_path, ccache, monkeypatch):
    """A function that compiles in a new place each time, with one cache."""
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    monkeypatch.setattr("extinstall.build.compile.slots._GATHERING", 0)
    return lambda **changes: Build(Path(tempfile.mkdtemp(dir=tmp_path)), ccache, **changes)


@pytest.mark.parametrize(("flag", "is_compiled"), [("-O2", False), ("-mtune=native", True)])
def test_another_processor_misses_only_for_native_code(build, flag, is_compiled):
    build(flags=[flag])

    assert build(flags=[flag], cpu="another").was_compiled == is_compiled


def test_a_new_header_in_a_folder_that_a_file_of_flags_names_is_compiled(build, tmp_path):
    write(tmp_path, {"flags": f"-I{tmp_path}/far", "far/other.h": ""})
    build(flags=[f"@{tmp_path}/flags"])
    write(tmp_path, {"far/optional.h": 'const char *mark = "the new header";'})

    assert b"the new header" in build(flags=[f"@{tmp_path}/flags"]).object


def test_a_step_up_from_a_link_still_leads_above_its_target(tmp_path):
    tree = write(tmp_path / "source/demo", {"far/deeper/a.h": ""})
    (tree / "link").symlink_to("far/deeper")

    assert PortablePaths(tmp_path, tree).rewritten([f"-I{tree}/link/../include"], tree) == ["-Ifar/include"]


def test_debug_information_has_the_real_paths_of_installed_headers(again, tmp_path):
    assert os.fsencode(tmp_path / "second/site/torch/include") in again(flags=["-ggdb"]).object
