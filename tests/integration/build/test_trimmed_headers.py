"""Trimmed headers change nothing that a program can see."""

import json
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from extinstall.build.compile.attempts import Tuning
from extinstall.build.compile.call import Call
from extinstall.build.compile.porter import Porter
from extinstall.build.compile.trim.torch_headers import API, TorchHeaders, short_name
from extinstall.build.compile.trim.trimmer import Trimmer
from extinstall.build.compile.trim.unit import Unit
from extinstall.model.ports import RULES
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
#if 0  // This has the file trimmed, and takes no time to compile.
#include <ATen/ATen.h>
#endif
#define JOIN(a, b) a##b
namespace at { PyObject* scale_add(PyObject*, PyObject* arguments); }
#if !JOIN(AT_PER_, OPERATOR_HEADERS)
PyObject* at::scale_add(PyObject*, PyObject* arguments) {
  PyObject *x, *y, *alpha;
  return PyArg_ParseTuple(arguments, "OOO", &x, &y, &alpha) ? PyNumber_Add(PyNumber_Multiply(x, alpha), y) : nullptr;
}
#endif
static PyMethodDef methods[] = {{"scale_add", at::scale_add, METH_VARARGS, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_cpp", nullptr, -1, methods};
PyMODINIT_FUNC PyInit__cpp() { return PyModule_Create(&definition); }
"""
#: The end of a setup.py that cannot build twice in one place. Transformer Engine's deletes a package that it imports.
BUILDS_ONLY_ONCE = """
import os, sys, tempfile
if "bdist_wheel" in sys.argv:
    os.remove("helper.txt")
    os.mkdir(os.path.join(tempfile.gettempdir(), "stamp"))
"""


@pytest.fixture
def source(torch_env, tmp_path):
    """A copy of the sample."""
    shipped = torch_env.extinstall("plan", "sample", "--cpp-ext").expect(0).plan["source"]["location"]
    return shutil.copytree(shipped, tmp_path / "patched")


@pytest.mark.parametrize(
    ("visibility", "fails_to"), [("default", "load"), pytest.param("hidden", "link", marks=pytest.mark.slow)]
)
def test_a_symbol_that_trimming_left_out_costs_a_second_build(torch_env, source, visibility, fails_to):
    declared = f'namespace at __attribute__((visibility("{visibility}")))'
    setup = (source / "setup.py").read_text() + BUILDS_ONLY_ONCE
    code = LINKS_TO_NOTHING.replace("namespace at", declared)
    write(source, {"csrc/cpp.cpp": code, "setup.py": setup, "helper.txt": ""})

    run = torch_env.extinstall("sample", "--cpp-ext", "--source", source).expect(0)

    assert "stock-fallback" in run.codes and run.checks["run"] == "passed"
    assert run.stderr.count("Building sample") == 2 and f"does not {fails_to}" in run.stderr


@pytest.mark.slow
def test_a_folder_that_is_edited_between_the_two_builds_is_planned_again(torch_env, source):
    edits = f'\nopen({str(source / "notes.txt")!r}, "w").close()\n'
    write(source, {"csrc/cpp.cpp": LINKS_TO_NOTHING, "setup.py": (source / "setup.py").read_text() + edits})
    command = ("sample", "--cpp-ext", "--source", source)

    run = torch_env.extinstall(*command).expect(0)

    assert "has changed meanwhile" in run.stderr and run.stderr.count("Building sample") == 2
    assert not torch_env.extinstall(*command).expect(0).json["changed"]


def test_a_missing_c_function_is_not_blamed_on_trimming(torch_env, source):
    code = LINKS_TO_NOTHING.replace("namespace at {", 'extern "C" {').replace("at::scale_add,", "scale_add,")
    write(source, {"csrc/cpp.cpp": code})

    run = torch_env.extinstall("sample", "--cpp-ext", "--source", source, "-v").expect(5, "import-failed")

    assert "-DAT_PER_OPERATOR_HEADERS" in run.stderr and "needs scale_add" in run.cause["message"]
    assert run.stderr.count("Building sample") == 1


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


@pytest.fixture(scope="module")
def trimmer(tmp_path_factory):
    return Trimmer(shared(TORCH) / "torch" / "include", *map(tmp_path_factory.mktemp, ("copies", "ports")))


@pytest.fixture
def trim(trimmer, tmp_path):
    """The command that compiles this code with trimmed headers; None if the file is left alone."""

    def command(code, files=(), flags="", environ=(), is_nvcc=False):
        for name, text in {"x.cpp": code, **dict(files)}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8")
        folders = (trimmer.include, trimmer.include / "torch/csrc/api/include", sysconfig.get_path("include"))
        arguments = (*flags.split(), *(f"-I{folder}" for folder in folders), "-c", str(tmp_path / "x.cpp"))
        call = Call(("c++", "-std=c++20"), arguments, tmp_path, is_nvcc)
        first = Tuning(trimmer=trimmer, environ=dict(environ)).attempts(call)[0][0]
        return first.command if first.trimmed else None

    return command


def test_reading_ahead_does_not_change_what_a_file_gets(trimmer, tmp_path):
    unit = Unit("at::zeros; torch::nn::Linear", frozenset({"ATen/ATen.h"}), frozenset(), is_complete=True)
    plain, early = (Trimmer(trimmer.include, tmp_path) for _ in range(2))

    early.read_ahead()

    assert early.flags(unit) == plain.flags(unit) != []


def headers_of(command):
    return {Path(name).name for name in subprocess.check_output([*command, "-M", "-MG"], text=True).split()}


@pytest.mark.torch
@pytest.mark.parametrize(
    "case",
    [
        {"code": "#include <torch/torch.h>\n#include CHOSEN_HEADER"},
        {"code": "#include <c10/util/Half.h>"},
        {"code": "#include <ATen/ExpandUtils.h>\n#include <ATen/DeviceGuard.h>"},  # Gets operators by no umbrella.
        {"code": "#include <torch/torch.h>\n#ifdef AT_PER_OPERATOR_HEADERS\n#endif"},
        {"code": "#include <torch/torch.h>", "flags": "-x c++-header"},
        {"code": "#include <torch/torch.h>", "flags": "-Iown", "files": {"own/ATen/ATen.h": "// Patched."}},
        {"code": '#include <torch/torch.h>\n#include "data.h"', "files": {"data.h": "0," * 3_000_000}},
    ],
)
def test_a_file_that_cannot_be_trimmed_safely_is_left_alone(trim, case):
    assert trim(**case) is None


@pytest.mark.torch
def test_a_ported_file_is_trimmed_and_no_copy_hides_a_ports_header(trim, trimmer):
    rules = [part for rule in RULES.values() for part in rule.parts() if part.headers]
    flags = Porter(folder=trimmer.ports).flags(rules, is_nvcc=False)

    command = trim("#include <torch/extension.h>", flags=" ".join(flag for flag in flags if flag.startswith("-I")))

    copies = next(Path(word[2:]) for word in command if word.startswith(f"-I{trimmer.shadows}"))
    assert (copies / "ATen/ATen.h").is_file()
    assert not [name for rule in rules for name in rule.headers if (copies / name).exists()]


#: Without torch/version.h this compiles too, and takes the wrong branch.
ASKS = "#if TORCH_VERSION_MAJOR < 2\n#endif\n"
INCLUDES = "#include <asks.h>"


@pytest.mark.torch
@pytest.mark.parametrize(
    ("code", "how"),
    [
        ('\ufeff#include "far/asks.h"', {}),
        ('#include \\ \r\n"far/asks.h"\r', {}),
        ('\f#include "far/asks.h"', {}),
        (f'auto pattern = R"(\n/*.txt)";\n{ASKS}/* */', {}),
        (f"""char quotes[] = {{'\\x27','"'}}; auto pattern = "/*";\n{ASKS}/* */""", {}),
        ('#include "link/../asks.h"', {"files": {"asks.h": ""}}),
        (INCLUDES, {"flags": "-Ifar", "files": {"asks.h": ""}}),
        (INCLUDES, {"flags": "-Inear -Ifar", "files": {"near/asks.h": "#include_next <asks.h>"}}),
        (INCLUDES, {"flags": "-idirafter far"}),
        (INCLUDES, {"flags": "-Wp,-Ifar"}),
        (INCLUDES, {"flags": "@flags", "files": {"flags": '-O2\n-I "far"'}}),
        (INCLUDES, {"environ": {"CPATH": "near:far"}}),
        ("", {"flags": "-imacros far/asks.h"}),
        (INCLUDES, {"is_nvcc": True, "flags": "--include-path near,far"}),
        (INCLUDES, {"is_nvcc": True, "flags": "-Xcompiler=-O2,-Ifar"}),
        (INCLUDES, {"is_nvcc": True, "flags": "--options-file flags", "files": {"flags": "-Ifar"}}),
        (INCLUDES, {"is_nvcc": True, "environ": {"NVCC_APPEND_FLAGS": "-include far/asks.h"}}),
    ],
)
def test_code_is_read_wherever_the_compiler_finds_it(trim, tmp_path, code, how):
    write(tmp_path, {"far/asks.h": ASKS, "far/deeper/other.h": ""})
    (tmp_path / "link").symlink_to("far/deeper")

    assert "torch/version.h" in copy_of("torch/all.h", trim(f"{code}\n#include <torch/torch.h>\n", **how))


def copy_of(header, command):
    return Path(command[2][2:], header).read_text()


@pytest.mark.torch
@pytest.mark.parametrize(
    ("code", "flags"),
    [
        ("#define APPLY(f, x) f(x)\nauto y = APPLY(relu, x);", ""),
        ("#define ACTIVATE relu\nauto y = ACTIVATE(x);", ""),
        ("auto y = ACTIVATE(x);", "-DACTIVATE=relu"),
    ],
)
def test_an_operator_that_is_called_through_a_macro_still_beats_the_projects_template(trim, code, flags):
    assert "ATen/ops/relu.h" in copy_of("ATen/Functions.h", trim(f"#include <ATen/ATen.h>\n{code}", flags=flags))


#: Code, and a header without which it would not compile, or would mean something else.
SUBJECTS = {
    "at::cumsum_out(a, b, 0);": "cumsum.h",
    "at::native::bincount(a);": "bincount_native.h",
    "auto size = at::internal::GRAIN_SIZE;": "TensorIterator.h",
    "x.index({0});": "TensorIndexing.h",
    "at::cat({x, y});": "IListRef.h",
    "TORCH_LIBRARY(a, m) {}": "library.h",
    "py::object thing;": "pybind.h",
    "at::parallel_for(0, 1, 1, f);": "Parallel.h",
    "#if AT_PARALLEL_OPENMP\n#endif": "ParallelOpenMP.h",
    "struct F : torch::autograd::Function<F> {};": "custom_function.h",
    "torch::nn::Linear layer;": "nn.h",
    "namespace F = torch::nn::functional; auto y = F::pad(x);": "padding.h",
    "std::condition_variable changed;": "condition_variable",
}


@pytest.mark.torch
def test_a_header_is_kept_only_for_a_file_that_names_its_subject(trim):
    commented = "".join(f"/* {code} */\n" for code in SUBJECTS)
    assert headers_of(trim(f"#include <torch/extension.h>\n{commented}")).isdisjoint(SUBJECTS.values())
    for code, header in SUBJECTS.items():
        assert header in headers_of(trim(f"#include <torch/extension.h>\n{code}\n")), code


def keeps_factories(command):
    return "variable_factories.h" in copy_of("torch/types.h", command)


@pytest.mark.torch
@pytest.mark.parametrize(
    "code",
    [
        "using namespace torch; auto x = zeros({1});",
        "using torch::zeros;",
        "namespace torch { auto x = zeros({1}); }",
        "namespace torch::mine { auto x = zeros({1}); }",
        "namespace t = torch; auto x = t::zeros({1});",
        "namespace mine { using namespace torch; } auto x = mine::zeros({1});",
        "#define MAKE(name) torch::name({1})\nauto x = MAKE(zeros);",
        "#define MAKE(...) torch::__VA_ARGS__\nauto x = MAKE(zeros({1}));",
        "#define MAKE(space) space::zeros({1})\nauto x = MAKE(torch);",
        "#define LIKE(name) torch::name##_like\nauto x = LIKE(rand)(y);",
        "#define SPACE torch\nauto x = SPACE::zeros({1});",
        "auto x = ::torch :: /* here */\n zeros({1});",
        '#include "own.h"\nauto x = zeros({1});',
    ],
)
def test_however_a_factory_is_spelled_it_is_torchs_own(trim, code):
    assert keeps_factories(trim(f"#include <torch/torch.h>\n{code}\n", {"own.h": "using namespace torch;"}))


@pytest.mark.torch
def test_a_factory_that_the_trimmer_cannot_see_stops_the_compile(trim):
    code = "#define JOIN(a, b) torch::a##b\nauto x = JOIN(ze, ros)({1});\nauto y = at::ones({1});"

    done = subprocess.run(
        [*trim(f"#include <torch/types.h>\n{code}"), "-fsyntax-only"], capture_output=True, check=False
    )

    errors = re.findall(rb"error: .*", done.stderr)
    assert errors and all(b"torch::zeros" in error for error in errors)


@pytest.mark.torch
def test_every_factory_is_known(trim, trimmer):
    text = (trimmer.include / "torch/csrc/autograd/generated/variable_factories.h").read_text()
    factories = set(re.findall(r"^inline at::Tensor (\w+)\(", text, re.M))

    assert len(factories) > 30 and not keeps_factories(trim("#include <torch/types.h>\nauto x = at::zeros({1});"))
    assert [name for name in factories if not keeps_factories(trim(f"#include <torch/types.h>\ntorch::{name}"))] == []


@pytest.mark.torch
@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        "#include <torch/serialize/tensor.h>\nstatic_assert(sizeof(abs(1.5)) == 8); at::Tensor x = at::ones({1});",
        '#include <torch/script.h>\nauto ops = torch::RegisterOperators().op("a::b", [](at::Tensor x) { return x; });',
        "#include <torch/torch.h>\nnamespace F = torch::nn::functional;\n"
        "auto f(at::Tensor x) { torch::NoGradGuard guard; "
        "return torch::fft::fft(F::pad(x, F::PadFuncOptions({1, 1}))); }",
    ],
)
def test_the_wider_front_end_compiles_when_trimmed(trim, code):
    done = subprocess.run([*trim(code), "-fsyntax-only"], capture_output=True, text=True, check=False)

    assert done.returncode == 0, done.stderr


@pytest.mark.torch
def test_the_index_knows_every_header_that_the_compiler_reaches(trimmer, tmp_path):
    write(tmp_path, {"x.cpp": "#include <torch/extension.h>\n#include <torch/script.h>\n"})
    folders = (trimmer.include, trimmer.include / API, sysconfig.get_path("include"))
    command = ["c++", "-std=c++20", "-M", *(f"-I{folder}" for folder in folders), tmp_path / "x.cpp"]
    pattern = rf"{re.escape(str(trimmer.include))}/((?:ATen(?!/ops/)|c10|torch)/\S+)"
    reached = set(map(short_name, re.findall(pattern, subprocess.check_output(command, text=True))))

    headers = TorchHeaders(trimmer.include)
    assert len(reached) > 300
    assert reached - headers.closure("torch/extension.h") - headers.closure("torch/script.h") == set()
