"""A random project: its backend, layout and inputs, and its files for any values of those inputs."""

from __future__ import annotations

import random
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Mapping

from generated import backends
from generated.backends import BACKENDS, Build
from generated.inputs import INPUTS, Scene

#: For each layout: the package's parent folder, the library's place in the wheel, and code that imports `native`.
LAYOUTS = {
    "flat": (".", "demo/_core", "from ._core import native"),
    "src": ("src", "demo/_core", "from ._core import native"),
    "top-level module": (".", "demo_core", "from demo_core import native"),
    "compiled __init__": ("src", "demo/core/__init__", "from .core import native"),
    "ctypes": (
        ".",
        "demo/_kernels",
        "import ctypes, glob\n"
        "native = ctypes.CDLL(glob.glob(__path__[0] + '/_kernels*.so')[0]).native\n"
        "native.restype = ctypes.c_char_p",
    ),
}
#: Statements that make a project unsound, for the values of `FAULT`.
FAULTS = {0: "", 1: "this does not compile;", 2: "{ int defined_nowhere(void); defined_nowhere(); }"}

_CORE = """\
#include <Python.h>
{code}
__attribute__((visibility("default"))) const char *native(void) __asm__("native");
const char *native(void) {{
  static char text[2048];
  {fault}
  sprintf(text, "{formats}", {macros});
  return text;
}}
"""
_MODULE = """\
static PyObject *call(PyObject *self, PyObject *unused) { return PyUnicode_FromString(native()); }
static PyMethodDef methods[] = {{"native", call, METH_NOARGS, 0}, {0}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "NAME", 0, -1, methods};
PyMODINIT_FUNC PyInit_NAME(void) { return PyModule_Create(&module); }
"""


@dataclass(frozen=True)
class Project:
    backend: Callable[[Build], dict[str, str]]
    layout: str
    inputs: list[str]
    #: Where .git is, relative to the project. None if there is none.
    repository: str | None
    #: How it is installed: `install`, `editable` or `sync`.
    command: str

    @classmethod
    def choose(cls, dice: random.Random) -> Project:
        backend = dice.choices(list(BACKENDS), list(BACKENDS.values()))[0]
        inputs = sorted(dice.sample(sorted(INPUTS), 4))
        repository = dice.choice([".", ".."] if "NEWEST_COMMIT" in inputs else [".", "..", None])
        commands = ["install"] * 4 + ["sync"] + ["editable"] * (backend is backends.setuptools)
        layout, command = dice.choice(list(LAYOUTS)), dice.choice(commands)
        return cls(backend, layout, inputs, repository, command)

    def __str__(self) -> str:
        return f"{self.backend.__name__}, {self.layout}, {self.command}, git at {self.repository}"

    def scene(self, digits: Mapping[str, int], far: Path) -> Scene:
        """Besides the inputs, `digits` has a `FAULT`, and `PYTHON`, which goes into the package's Python code."""
        scene, (root, library, loading) = Scene(far), LAYOUTS[self.layout]
        for name in self.inputs:
            INPUTS[name](scene, name, digits[name])
        formats, macros = " ".join(f"{name}=%d" for name in self.inputs), ", ".join(self.inputs)
        core = _CORE.format(code="\n".join(scene.code), fault=FAULTS[digits["FAULT"]], formats=formats, macros=macros)
        if self.layout != "ctypes":
            core += _MODULE.replace("NAME", library.replace("/__init__", "").rpartition("/")[2])
        if library.endswith("/__init__"):
            scene.files[f"{root}/demo/core/README"] = "An editable install needs this folder.\n"
        scene.files.update(self.backend(Build(library, root, scene.macros, scene.include_folders, scene.archives)))
        scene.files["core.c"] = core
        scene.files["parts/counter.c"] = "int parts;\n"
        scene.files[f"{root}/demo/__init__.py"] = f"{loading}\ndef answer(): return native(), {digits['PYTHON']}\n"
        scene.files[".gitignore"] = "/build/\n/ignored/\n*.egg-info/\n*.o\n*.a\n*.so\n__pycache__/\n"
        return scene
