"""The help text and the options of each command.

A command is a row of `COMMANDS` and a module in `commands/`. Options come in groups, each naming its commands.
"""

from __future__ import annotations

import re
from argparse import ArgumentParser, ArgumentTypeError
from functools import partial
from typing import Any, Callable, NamedTuple

from extinstall.cli import pip_options
from extinstall.model.request import DEFAULT_CHECK_TIMEOUT


class Help(NamedTuple):
    job: str
    examples: tuple[str, ...]


COMMANDS = {
    "install": Help(
        "build, verify and install (the default command)",
        (
            "extinstall apex --cuda-ext",
            "extinstall 'monai[nibabel]==1.6.2' --cuda-ext --arch 9.0",
            "extinstall torch-scatter torch-sparse",
            "extinstall ./my-extension --build-option=--cpp_ext",
        ),
    ),
    "plan": Help(
        "show every decision and its reason; compile nothing", ("extinstall plan apex --cuda-ext", "extinstall plan")
    ),
    "build": Help(
        "build a verified wheel; install nothing",
        ("extinstall build apex --cuda-ext --arch '8.0;9.0' -o wheels", "extinstall build --locked -o wheels"),
    ),
    "fetch": Help(
        "download all that a later --offline install needs",
        ("extinstall fetch apex --cuda-ext --tools", "extinstall fetch --locked"),
    ),
    "add": Help(
        "declare a package in pyproject.toml, and sync; in a uv project, `uv sync` builds it from then on",
        ("extinstall add apex --cuda-ext", "extinstall add ./kernels"),
    ),
    "sync": Help(
        "make the environment match the project's [tool.extinstall]",
        ("extinstall sync", "extinstall sync --locked --check", "extinstall sync --upgrade-package apex"),
    ),
    "list": Help("show each extension, what it was built for, and whether it still fits", ("extinstall list",)),
    "uninstall": Help("remove packages, all or none, and never torch", ("extinstall uninstall apex torch-scatter",)),
    "doctor": Help("show what this machine has, and whether it can build", ("extinstall doctor --python .venv",)),
    "run": Help("run a command with the toolchain that matches torch", ("extinstall run -- python train.py",)),
    "env": Help("print that toolchain as shell exports", ('eval "$(extinstall env)"',)),
    "verify": Help(
        "check that the installed torch extensions are whole, load and work",
        ("extinstall verify", "extinstall verify apex --require-gpu"),
    ),
    "repair": Help(
        "build again what verify rejects, from the source and with the features that it had",
        ("extinstall repair", "extinstall repair apex"),
    ),
    "explain": Help(
        "name the cause of a build log or a traceback, and the fix",
        ("extinstall explain build.log", "python train.py 2>&1 | extinstall explain"),
    ),
    "recipes": Help("list the recipes and their features", ("extinstall recipes", "extinstall recipes apex")),
    "cache": Help("show, list or prune the cache", ("extinstall cache list", "extinstall cache prune --max-size 2GB")),
    "backend": Help(
        "build a declared package's wheel for uv or pip; the wrappers that `add` writes run this",
        ("extinstall backend apex -o wheels",),
    ),
    "completion": Help(
        "print the script that makes a shell complete commands, options, recipes and features",
        ('eval "$(extinstall completion bash)"', "extinstall completion fish"),
    ),
    "help": Help("show the commands, or one command's options", ("extinstall help", "extinstall help sync")),
}
#: The commands that stop short of installing.
_PREPARING = ("plan", "build", "fetch")
#: The commands that take targets, and a recipe's features as options.
_WITH_TARGETS = ("install", "add", *_PREPARING)
#: The commands that plan a build.
_BUILDING = (*_WITH_TARGETS, "sync", "repair", "backend")
#: Those of them whose result goes into an environment, and not into a folder of wheels.
_FOR_INSTALLING = tuple(name for name in _BUILDING if name not in ("build", "backend"))
#: The commands that have an option, and the function that adds it to a parser. The end of this file fills it.
_OPTIONS: list[tuple[tuple[str, ...], Callable[[ArgumentParser], object]]] = []
_FEATURES_HINT = (
    "A recipe's features, such as --cpp-ext and --cuda-ext, are options too: see `extinstall recipes NAME`."
)


def examples(*commands: str) -> str:
    lines = ["examples:", *(f"  {line}" for name in commands for line in COMMANDS[name].examples)]
    lines += ["", _FEATURES_HINT] if set(commands) & set(_WITH_TARGETS) else []
    lines += ["With no target, it takes the project's locked packages."] if set(commands) & set(_PREPARING) else []
    return "\n".join(lines)


def add_options(command: str, parser: ArgumentParser) -> None:
    for commands, add_to in _OPTIONS:
        if command in commands:
            add_to(parser)


def _options_of(*commands: str) -> Callable[..., None]:
    """A function like `add_argument`, which gives an option to each of these commands."""

    def add(*names: str, **details: Any) -> None:
        _OPTIONS.append((commands, lambda parser: parser.add_argument(*names, **details)))

    return add


def _add_location(parser: ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--user", action="store_true", help="use the user's site-packages, as pip does")
    add("--prefix", metavar="DIR", help="use this installation prefix, as pip does")


def _add_wrapping(parser: ArgumentParser) -> None:
    add = partial(parser.add_mutually_exclusive_group().add_argument, dest="wrapper", default=None)
    add("--wrapper", action="store_true", help="write a wrapper for pip to build (the default only in a uv project)")
    add("--no-wrapper", action="store_false", help="only declare the package, and leave uv's files alone")


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name.isidentifier():
        raise ArgumentTypeError(f"'{text}' is not NAME=VALUE")
    return name, value


def _module(text: str) -> str:
    if not all(part.isidentifier() for part in text.split(".")):
        raise ArgumentTypeError(f"'{text}' is not a module's name")
    return text


def _positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def _seconds(text: str) -> float:
    if not re.fullmatch(r"\d+(\.\d+)?", text) or float(text) == 0:
        raise ArgumentTypeError(f"'{text}' is not a number of seconds above 0")
    return float(text)


add = _options_of(*COMMANDS)
add("--json", action="store_true", help="write one JSON document to stdout, and the rest to stderr")
add("-v", "--verbose", action="count", default=0, help="show the build's output")
add("-q", "--quiet", action="count", default=0, help="show only warnings and errors")

add = _options_of(*_BUILDING, "doctor", "run", "env", "verify", "list", "uninstall")
add("--python", metavar="PATH", help="the target: an interpreter or an environment's folder")

add = _options_of(*_BUILDING, "doctor", "run", "env")
add("--arch", metavar="LIST", help="the GPU architectures, as '8.0;9.0+PTX' or 'sm_80,sm_90'")
add("--cuda-home", metavar="PATH", help="use this toolkit or refuse")
add("--allow-minor-mismatch", action="store_true", help="accept a toolkit of torch's major CUDA version")
add("--offline", action="store_true", help="use only the cache and local files")

_OPTIONS.append(((*_FOR_INSTALLING, "verify", "list", "uninstall"), _add_location))

add = _options_of(*_BUILDING, "verify")
add("--require-gpu", action="store_true", help="fail if the CUDA kernels could not be run")
add(
    "--check-timeout",
    type=_seconds,
    default=DEFAULT_CHECK_TIMEOUT,
    metavar="SECONDS",
    help="the time for importing and running one module (default: %(default)g)",
)
add("--no-cache", action="store_true", help="reuse no wheel, compiled object or earlier verification")

add = _options_of("verify", "repair")
add("names", nargs="*", metavar="NAME", help="a recipe or a distribution (default: those declared, else all)")

add = _options_of(*_BUILDING)
add("--jobs", type=_positive_int, metavar="N", help="compilers at once (default: what cores and memory allow)")
add("--store", metavar="PATH_OR_URL", help="a team's store of built wheels: a folder, or s3://bucket/prefix")
add("--no-binary", action="store_true", help="build even where upstream publishes a wheel that fits")
add("--no-deps", action="store_true", help="do not install the package's dependencies")

add = _options_of(*_BUILDING, "uninstall")
add("--break-system-packages", action="store_true", help="allow changing a system Python (PEP 668)")

add = _options_of(*_WITH_TARGETS, "sync")
add("--stock", action="store_true", help="compile with upstream's commands exactly, without speed-ups or ports")
add("--force", action="store_true", help="build again even if this build is in place")

add = _options_of(*_WITH_TARGETS)
add("targets", nargs="*", metavar="TARGET", help="a recipe, ./dir, an sdist or wheel, an archive URL, git+URL@ref")

add = _options_of(*_PREPARING, "sync")
add("--locked", action="store_true", help="refuse if the project's extinstall.lock is missing or out of date")

add = _options_of("install", "add", "plan")
add("-e", "--editable", action="store_true", help="use the folder in place, with the verified modules in it")

add = _options_of(*_WITH_TARGETS)
repeatable = partial(add, action="append", default=[])
repeatable("--feature", dest="features", metavar="[NAME:]FEATURE", help="the same as --FEATURE")
add("--exact", action="store_true", help="replace the installed features, and with --arch the archs")
add("--source", metavar="PATH_OR_URL", help="build the recipe from here instead of from upstream")
add("--ref", help="the git commit, tag or branch to build")
add(
    "--via",
    choices=("auto", "env", "config-settings", "global-option"),
    default="auto",
    help="how options reach setup.py",
)
repeatable("--patch", dest="patches", metavar="FILE", help="a diff to apply to a copy of the source; repeatable")
repeatable("--build-option", dest="build_options", metavar="FLAG", help="a flag for setup.py; repeatable")
repeatable("--env", type=_variable, metavar="K=V", help="a variable for the build; repeatable")
repeatable("--expect", type=_module, metavar="MODULE", help="a compiled module that must result; repeatable")

_OPTIONS.append((_WITH_TARGETS, pip_options.add_install_options))
_OPTIONS.append((_BUILDING, pip_options.add_index_options))

add = _options_of("install", "plan")
add("--dry-run", action="store_true", help="only plan, as `extinstall plan` does")

add = _options_of("build", "backend")
add("-o", "--output", default=".", metavar="DIR", help="where to put the wheel (default: here)")

add = _options_of("build")
add("--label", action="store_true", help="name torch, CUDA and the archs in the version, and pin torch")

_OPTIONS.append((("add",), _add_wrapping))

add = _options_of("backend")
add("name", metavar="NAME", help="the package, as the project declares it")

add = _options_of("fetch")
add("--tools", action="store_true", help="fetch nvcc and GCC even if this machine has its own")

add = _options_of("sync")
add("--exact", action="store_true", help="with --arch: replace the installed archs instead of adding to them")
add("--check", action="store_true", help="only report what is missing or stale; exit 1 if anything is")
add("--upgrade", action="store_true", help="choose the sources anew instead of as extinstall.lock pins them")
add(
    "-P",
    "--upgrade-package",
    action="append",
    default=[],
    metavar="NAME",
    help="choose this package's source anew, and keep the other pins; repeatable",
)

add = _options_of("uninstall")
add("names", nargs="+", metavar="NAME", help="a recipe or a distribution")
add("-y", "--yes", action="store_true", help="accepted as in pip; nothing is ever asked")

add = _options_of("doctor")
add("--report", action="store_true", help="print it in a form to paste into a bug report")

add = _options_of("verify", "sync")
add("--hook", action="store_true", help="for a git hook: need an environment, and run no code of the project's")

add = _options_of("verify")
add("--arch", metavar="LIST", help="demand device code for these archs, instead of for the visible GPUs")

add = _options_of("explain")
add("log", nargs="?", default="-", metavar="LOG", help="a file, or - for standard input (the default)")

add = _options_of("recipes")
add("name", nargs="?", metavar="NAME", help="show this recipe's features")

add = _options_of("cache")
add("action", nargs="?", choices=("info", "list", "dir", "prune", "clear"), default="info", help="default: info")
add("--max-size", metavar="SIZE", help="prune down to this, as 2GB (default: the cache's limit)")
add("--older-than", type=_positive_int, metavar="DAYS", help="also prune what has not been used for this long")

add = _options_of("completion")
add("shell", choices=("bash", "zsh", "fish"))

add = _options_of("help")
add("topic", nargs="?", metavar="COMMAND", help="show this command's options")
