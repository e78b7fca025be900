"""Trimmed headers change nothing that a program can see."""

import json
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from extinstall.build.compile.call import Call, read_unit
from extinstall.build.compile.trim import Trimmer
from support.environments import TORCH, shared
from support.projects import write

BINDINGS = """
#include <torch/extension.h>
torch::Tensor leaf(int64_t size);
double magnitude(float x);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("scale_add", [](const torch::Tensor& x, const torch::Tensor& y, double alpha) { return alpha * x + y; });
  m.def("leaf", &leaf);
  m.def("magnitude", &magnitude);
  m.def("maybe", [](bool some) { return some ? std::optional<at::Tensor>(at::ones({1})) : std::nullopt; });
  m.def("dtype", [](const torch::Tensor& x) { return x.scalar_type(); });
}
"""
PLAIN = """
#include <torch/extension.h>
torch::Tensor leaf(int64_t size) { return torch::zeros({size}, torch::requires_grad()); }
double magnitude(float x) { return abs(x); }
"""
USE = """
import json, torch
from extinstall_sample import _cpp as m
x = m.leaf(2)
(x * 3).sum().backward()
print(json.dumps([x.grad.tolist(), m.maybe(True).tolist(), m.maybe(False), str(m.dtype(x.half())), m.magnitude(-1.5)]))
"""
#: Stands for a template whose definition is in a header that trimming leaves out.
LINKS_TO_NOTHING = """
#include <Python.h>
#include <torch/version.h>
PyObject* scale_add(PyObject*, PyObject* arguments);
#ifndef AT_PER_OPERATOR_HEADERS
PyObject* scale_add(PyObject*, PyObject* arguments) {
  PyObject *x, *y, *alpha;
  return PyArg_ParseTuple(arguments, "OOO", &x, &y, &alpha) ? PyNumber_Add(PyNumber_Multiply(x, alpha), y) : nullptr;
}
#endif
static PyMethodDef methods[] = {{"scale_add", scale_add, METH_VARARGS, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_cpp", nullptr, -1, methods};
PyMODINIT_FUNC PyInit__cpp() { return PyModule_Create(&definition); }
"""


@pytest.fixture
def source(torch_env, tmp_path):
    """A copy of the sample."""
    shipped = torch_env.extinstall("plan", "sample", "--cpp-ext").expect(0).plan["source"]["location"]
    return shutil.copytree(shipped, tmp_path / "patched")


def test_a_symbol_that_trimming_left_out_costs_a_second_build_with_whole_headers(torch_env, source):
    write(source, {"csrc/cpp.cpp": LINKS_TO_NOTHING})

    run = torch_env.extinstall("sample", "--cpp-ext", "--source", source).expect(0)

    assert "stock-fallback" in run.codes and run.checks["run"] == "passed"
    assert run.stderr.count("Building sample") == 2


@pytest.mark.slow
def test_autograd_casters_and_overloads_behave_as_in_a_stock_build(torch_env, source):
    setup = (source / "setup.py").read_text().replace('["csrc/cpp.cpp"]', '["csrc/cpp.cpp", "csrc/plain.cpp"]')
    write(source, {"setup.py": setup, "csrc/cpp.cpp": BINDINGS, "csrc/plain.cpp": PLAIN})

    def build(*options):
        run = torch_env.extinstall("sample", "--cpp-ext", "--source", source, "-v", *options).expect(0)
        assert run.json["changed"] and "stock-fallback" not in run.codes
        compiled = [line for line in run.stderr.splitlines() if " took " in line]
        return json.loads(torch_env.run("-c", USE)), ["-DAT_PER_OPERATOR_HEADERS" in line for line in compiled]

    expected = [[3.0, 3.0], [1.0], None, "torch.float16", 1.5]
    assert build() == (expected, [True, True])
    assert build("--stock") == (expected, [])


@pytest.fixture
def trimmed(tmp_path):
    """The names of the headers that a file sees once trimmed; None if it is left alone."""
    include = shared(TORCH) / "torch" / "include"

    def headers(code, **others):
        write(tmp_path, {"x.cpp": code, **{f"{name}.h": text for name, text in others.items()}})
        arguments = (
            f"-I{include}",
            f"-I{include}/torch/csrc/api/include",
            f"-I{sysconfig.get_path('include')}",
            "-c",
            "x.cpp",
        )
        flags = Trimmer(include, tmp_path / "copies").flags(
            read_unit(Call(("c++",), arguments, tmp_path, False), include, [])
        )
        if not flags:
            return None
        listed = subprocess.check_output(
            ["c++", "-std=c++20", "-M", "-MG", *flags, *arguments], cwd=tmp_path, text=True
        )
        return {Path(name).name for name in listed.split()}

    return headers


@pytest.mark.torch
@pytest.mark.parametrize(
    "code",
    [
        "using namespace torch;",
        "namespace t = torch;",
        "torch::nn::Linear layer;",
        "auto y = torch::fft::fft(x);",
        "torch::NoGradGuard guard;",
        "#define MAKE(name) torch::name({1})",
        "#include <torch/script.h>",
        "#include CHOSEN_HEADER",
        '#include "own.h"',
    ],
)
def test_a_file_that_may_need_the_whole_front_end_is_left_alone(trimmed, code):
    assert trimmed(f"#include <torch/torch.h>\n{code}\n", own="using namespace torch;") is None


@pytest.mark.torch
@pytest.mark.parametrize(
    ("code", "header"),
    [
        ("at::cumsum_out(a, b, 0);", "cumsum.h"),
        ("torch::ones_like(x);", "variable_factories.h"),
        ("x.index({0});", "TensorIndexing.h"),
        ("at::cat({x, y});", "IListRef.h"),
        ("TORCH_LIBRARY(a, m) {}", "library.h"),
        ("py::object thing;", "pybind.h"),
        ("at::parallel_for(0, 1, 1, f);", "Parallel.h"),
    ],
)
def test_a_header_is_kept_only_for_a_file_that_names_its_subject(trimmed, code, header):
    assert header in trimmed(f"#include <torch/extension.h>\n{code}\n")
    assert header not in trimmed(f"#include <torch/extension.h>\n// {code}\n")
