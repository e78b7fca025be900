"""Write the build files of one small project for each backend, in that backend's own language."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable, Mapping, Sequence


@dataclass(frozen=True)
class Lookup:
    """How the build finds the digit for a macro: in a `variable`, in a `file`, or as the output of a `command`."""

    kind: str
    #: A variable's name, a path, or a command whose words hold no spaces or quotes.
    where: str


@dataclass(frozen=True)
class Build:
    """A library made of core.c and parts/*.c, beside the Python package `demo`."""

    #: Where the library goes in the wheel, without its suffix.
    library: str
    #: The folder that holds the package.
    root: str
    macros: Mapping[str, Lookup]
    include_folders: Sequence[str]
    archives: Sequence[str]


def setuptools(build: Build, imports: str = "from setuptools import Extension", options: str = "") -> dict[str, str]:
    extension = f"""Extension(
    {build.library.replace("/", ".")!r},
    ["core.c", *sorted(glob.glob("parts/*.c"))],
    include_dirs=[os.path.abspath(folder) for folder in {build.include_folders!r}],
    define_macros={_python_macros(build)},
    extra_objects={build.archives!r},
)"""
    return _setup_py(build, imports, extension, options)


def torch(build: Build) -> dict[str, str]:
    imports = "from torch.utils.cpp_extension import BuildExtension, CppExtension as Extension"
    return setuptools(build, imports, 'cmdclass={"build_ext": BuildExtension}')


def setuptools_and_make(build: Build) -> dict[str, str]:
    forms = {"variable": "$({})", "file": "$(file <{})", "command": "$(shell {})"}
    flags = [f"-D{name}=1{forms[lookup.kind].format(lookup.where)}" for name, lookup in build.macros.items()]
    flags += [f"-I{folder}" for folder in build.include_folders]
    makefile = f"""\
libcore.a: $(patsubst %.c,%.o,core.c $(wildcard parts/*.c))
\tar rcs $@ $^
%.o: %.c
\t$(CC) -fPIC $(CFLAGS) -I$(PYTHON_HEADERS) {" ".join(flags)} -c $< -o $@
"""
    return {"Makefile": makefile, **_linking_in(build, "libcore.a", "make PYTHON_HEADERS={headers}")}


def setuptools_and_cmake(build: Build) -> dict[str, str]:
    target = "add_library(core STATIC core.c ${parts})\ntarget_include_directories(core PRIVATE ${PYTHON_HEADERS})"
    command = "cmake -S . -B build -DPYTHON_HEADERS={headers} && cmake --build build"
    return {"CMakeLists.txt": _cmake_lists(build, target), **_linking_in(build, "build/libcore.a", command)}


def scikit_build_core(build: Build) -> dict[str, str]:
    folder, _, name = build.library.rpartition("/")
    target = f"""\
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
Python_add_library(core MODULE WITH_SOABI core.c ${{parts}})
set_target_properties(core PROPERTIES OUTPUT_NAME {name})
target_link_libraries(core PRIVATE {" ".join(build.archives)})
install(TARGETS core DESTINATION {folder or "."})"""
    pyproject = _pyproject("scikit-build-core", "scikit_build_core.build")
    return {"CMakeLists.txt": _cmake_lists(build, target), "pyproject.toml": pyproject}


def meson_python(build: Build) -> dict[str, str]:
    folder, _, name = build.library.rpartition("/")
    shell = "run_command('sh', '-c', '{}', check: true).stdout()"
    forms = {"variable": shell.format("echo ${}"), "file": "import('fs').read('{}')", "command": shell}
    flags = [f"'-D{name}=1' + {forms[item.kind].format(item.where)}.strip()" for name, item in build.macros.items()]
    flags += [f"'-I' + meson.current_source_dir() / '{path}'" for path in build.include_folders]
    script = f"""\
project('demo', 'c')
python = import('python').find_installation(pure: false)
parts = {shell.format("ls parts/*.c")}.split()
python.extension_module('{name}', 'core.c', parts, c_args: [{", ".join(flags)}], link_args: {build.archives!r},
                        install: true, subdir: '{folder}')
python.install_sources('{build.root}/demo/__init__.py', subdir: 'demo')
"""
    return {"meson.build": script, "pyproject.toml": _pyproject("meson-python", "mesonpy")}


def hatchling(build: Build) -> dict[str, str]:
    hook = f"""\
import glob, os, subprocess, sysconfig, tempfile
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

class Compile(BuildHookInterface):
    def initialize(self, version, data):
        flags = ["-D%s=%s" % pair for pair in {_python_macros(build)}] + os.getenv("CFLAGS", "").split()
        flags += ["-I" + folder for folder in [sysconfig.get_path("include"), *{build.include_folders!r}]]
        self.folder = tempfile.TemporaryDirectory()
        library = os.path.join(self.folder.name, "core.so")
        sources = ["core.c", *glob.glob("parts/*.c"), *{build.archives!r}]
        subprocess.run(["cc", "-shared", "-fPIC", *flags, *sources, "-o", library], check=True)
        data.update(pure_python=False, infer_tag=True, force_include={{library: "{build.library}.so"}})
"""
    settings = f'[tool.hatch.build.targets.wheel]\npackages = ["{build.root}/demo"]\nhooks.custom = {{}}\n'
    return {"hatch_build.py": hook, "pyproject.toml": _pyproject("hatchling", "hatchling.build") + settings}


#: Each with its share of the projects.
BACKENDS: dict[Callable[[Build], dict[str, str]], int] = {
    setuptools: 10,
    hatchling: 4,
    setuptools_and_make: 4,
    scikit_build_core: 3,
    meson_python: 3,
    setuptools_and_cmake: 2,
    torch: 1,
}


def _python_macros(build: Build) -> str:
    forms = {
        "variable": "os.environ.get({!r}.swapcase(), '')",  # So that the name is nowhere in the text.
        "file": "open({!r}).read()",
        "command": "subprocess.check_output({!r}.split(), text=True)",
    }
    values = {
        name: forms[item.kind].format(item.where.swapcase() if item.kind == "variable" else item.where)
        for name, item in build.macros.items()
    }
    return f"[{', '.join(f'({name!r}, str(1) + {value}.strip())' for name, value in values.items())}]"


def _setup_py(build: Build, above: str, extension: str, options: str = "") -> dict[str, str]:
    text = f"""\
import glob, os, subprocess, sysconfig
from setuptools import setup
{above}
extension = {extension}
setup(name="demo", version="1.0", packages=["demo"], package_dir={{"": {build.root!r}}},
      ext_modules=[extension], {options})
"""
    return {"setup.py": text}


def _linking_in(build: Build, archive: str, command: str) -> dict[str, str]:
    """A setup.py that runs `command`, and makes the library of the archive that this leaves."""
    above = f"""\
from setuptools import Extension
subprocess.run({command!r}.format(headers=sysconfig.get_path("include")), shell=True, check=True)"""
    objects = ["-Wl,--whole-archive", archive, "-Wl,--no-whole-archive", *build.archives]
    extension = f"Extension({build.library.replace('/', '.')!r}, ['empty.c'], extra_link_args={objects!r})"
    return {"empty.c": "typedef int nothing;\n", **_setup_py(build, above, extension)}


def _cmake_lists(build: Build, target: str) -> str:
    forms = {
        "variable": 'set(digit "$ENV{{{}}}")',
        "file": "file(READ {} digit)",
        "command": "execute_process(COMMAND {} OUTPUT_VARIABLE digit WORKING_DIRECTORY ${{CMAKE_SOURCE_DIR}})",
    }
    macros = "\n".join(
        f'{forms[item.kind].format(item.where)}\nstring(STRIP "${{digit}}" digit)\n'
        f"target_compile_definitions(core PRIVATE {name}=1${{digit}})"
        for name, item in build.macros.items()
    )
    return f"""\
cmake_minimum_required(VERSION 3.18)
project(demo C)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
file(GLOB parts parts/*.c)
{target}
target_include_directories(core PRIVATE {" ".join(build.include_folders)})
{macros}
"""


def _pyproject(requirement: str, backend: str) -> str:
    system = f'[build-system]\nrequires = ["{requirement}"]\nbuild-backend = "{backend}"\n'
    return f'{system}[project]\nname = "demo"\nversion = "1.0"\n'
