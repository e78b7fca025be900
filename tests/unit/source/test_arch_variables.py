"""A setup.py that takes archs from a variable of its own gets the planned ones, in the spelling that it parses."""

from dataclasses import replace

import pytest

from extinstall.source.project import read_project
from extinstall.source.setup_py import read_setup_py
from support import planning
from support.projects import write

THROUGH_FUNCTIONS = """
WANTED = os.getenv("DEMO_CUDA_ARCH", "")
def number(text):
    return int(float(text) * 10)
def numbers(listed):
    between = ";"
    return [number(word) for word in listed.split(between)]
numbers(WANTED)
"""


def read(tmp_path, text):
    (tmp_path / "setup.py").write_text(text)
    return read_setup_py(tmp_path / "setup.py")


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (THROUGH_FUNCTIONS, ["8.6;12.0"]),
        ('[int(n) for n in os.environ["DEMO_CUDA_ARCHITECTURES"].split(",")]', ["86,120"]),
        ('list(map(int, os.environ["COMPUTE_CAPS"].split()))', ["86 120"]),
        ('[int(n.replace(".", "")) for n in os.getenv("CUDA_ARCHS").split(";")]', ["8.6;12.0"]),
        ('[int(n) for n in os.getenv("CUDA_ARCHS", "80;90").split(";")]', []),
        ('[int(n) for n in os.getenv("CPU_ARCH").split(";")]', []),
        ('[float(n) for n in os.getenv("TORCH_CUDA_ARCH_LIST").split(";")]', []),
        ('flags = ["-arch=" + n for n in os.getenv("CUDA_ARCH").split(";")]; int(other)', []),
        ('int(os.getenv("CUDA_ARCH"))', []),
    ],
)
def test_a_variable_is_filled_only_if_its_spelling_can_be_seen(tmp_path, text, values):
    assert [item.value_for([(12, 0), (8, 6)]) for item in read(tmp_path, text).arch_variables] == values


def test_the_plan_sets_it_unless_the_user_has(tmp_path):
    source = planning.source(words=["CUDAExtension", "DEMO_CUDA_ARCH"])
    setup = replace(source.project.setup, arch_variables=read(tmp_path, THROUGH_FUNCTIONS).arch_variables)
    source = replace(source, project=replace(source.project, setup=setup))

    def value(shell=(), **asked):
        plan = planning.plan(source, planning.facts(environ=dict(shell)), arch="8.0;9.0+PTX", **asked)
        return plan.env.get("DEMO_CUDA_ARCH")

    assert value() == "8.0;9.0"
    assert value(env={"DEMO_CUDA_ARCH": "8.6"}) == "8.6"
    assert value({"DEMO_CUDA_ARCH": "8.6"}) is None
    assert value(stock=True) is None


def test_bindings_have_the_cuda_sources_that_their_setup_py_names_outside_their_folder(tmp_path):
    write(tmp_path, {"bindings/setup.py": 'CUDAExtension("ops", ["../kernel.cu"])'})
    assert not read_project(tmp_path / "bindings", "").has_cuda_sources

    write(tmp_path, {"kernel.cu": ""})
    assert read_project(tmp_path / "bindings", "").has_cuda_sources
