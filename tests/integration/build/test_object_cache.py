"""After an edit, only the edited file is compiled. With the real ccache and sccache, as extinstall fetches them."""

import shutil

import pytest

from support.projects import c_module, project, write

BODY = """
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
modules.append(CUDAExtension("demo.one", ["one.cpp", "kept.cpp", "kernel.cu"]))
"""
OPTIONAL_HEADER = '#if __has_include("kernel.h")\n#include "kernel.h"\n#else\n#define ANSWER 2\n#endif\n'


@pytest.mark.parametrize("tool", ["ccache", pytest.param("sccache", marks=pytest.mark.slow)])
def test_only_what_changed_is_compiled(torch_env, tmp_path, request, tool):
    files = {"one.cpp": c_module("one", 1), "kept.cpp": "int kept;", "kernel.cu": "__global__ void kernel() {}"}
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

    def compiled():
        calls.write_text("")
        run = torch_env.extinstall(source, "--arch", "8.0", env=variables).expect(0)
        assert run.codes == ["not-run"]
        lines = [line for line in calls.read_text().splitlines() if "-c" in line.split() and "-E" not in line.split()]
        return [name for name in ("one", "kept", "kernel") if any(f"{name}.o" in line for line in lines)]

    assert compiled() == ["one", "kept", "kernel"]
    write(source, {"one.cpp": OPTIONAL_HEADER + c_module("one", "ANSWER")})

    assert compiled() == ["one"]
    assert torch_env.value("torch, demo.one", "demo.one.answer") == "2"
    write(source, {"kernel.h": "#define ANSWER 3"})  # The cached object knows nothing of a header that was not there.

    assert "one" in compiled()
    assert torch_env.value("torch, demo.one", "demo.one.answer") == "3"
