"""The command line's grammar."""

from __future__ import annotations

import argparse
import re
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, NoReturn, Sequence

from extinstall import __version__
from extinstall.errors import UsageError
from extinstall.findings import suggest
from extinstall.request import DEFAULT_CHECK_TIMEOUT

_COMMANDS = {
    "install": "build, verify and install (the default command)",
    "plan": "show every decision and its reason; compile nothing",
    "build": "build a verified wheel; install nothing",
    "fetch": "download all that a later --offline install needs",
    "sync": "make the environment match the project's [tool.extinstall]",
    "doctor": "show what this machine has, and whether it can build",
    "run": "run a command with the toolchain that matches torch: extinstall run -- CMD...",
    "env": 'print that toolchain as shell exports: eval "$(extinstall env)"',
    "verify": "check that the installed torch extensions are whole, load and work",
    "repair": "build again what verify rejects, from the source and with the features that it had",
    "explain": "name the cause of a build log or a traceback, and the fix",
    "recipes": "list the recipes and their features",
    "cache": "show, list or prune the cache",
}
_EXAMPLES = """\
examples:
  extinstall apex --cuda-ext
  extinstall 'monai[nibabel]==1.6.2' --cuda-ext --arch 9.0
  extinstall ./my-extension --build-option=--cpp_ext
  extinstall verify apex --require-gpu

A recipe's features, such as --cpp-ext and --cuda-ext, are options too: see `extinstall recipes NAME`.
"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(
            allow_abbrev=False,
            epilog=_EXAMPLES,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            **options,
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError("bad-usage", f"{message[0].upper()}{message[1:]}.", f"See `{self.prog} --help`.")

    def options(self, with_value: bool = False) -> list[str]:
        return [name for name, action in self._option_string_actions.items() if action.nargs != 0 or not with_value]


@lru_cache(maxsize=None)
def _parser(command: str) -> _Parser:
    """Only the one that is needed is made, since a pre-commit hook pays for start-up on every commit."""
    parser = _Parser(prog=f"extinstall {command}", description=_COMMANDS[command])
    parser.set_defaults(command=command)
    _add_options(command, parser)
    return parser


def _overview() -> _Parser:
    parser = _Parser(prog="extinstall", description="Install PyTorch C++/CUDA extensions, and prove that they work.")
    parser.add_argument("--version", action="version", version=f"extinstall {__version__}")
    group = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, text in _COMMANDS.items():
        group.add_parser(name, help=text)
    return parser


def command_of(argv: Sequence[str]) -> str | None:
    """Known even if the rest does not parse."""
    return next(iter(_normalised(argv)), None)


def parse(argv: Sequence[str]) -> argparse.Namespace:
    ours, program = split_program(argv)
    words = _normalised(ours)
    if not words or words[0] not in _COMMANDS:
        _overview().parse_args(words)  # It prints the help or the version, or raises.
    command = _parser(words[0])
    arguments, rest = command.parse_known_args(words[1:])
    if arguments.command == "run" and (not any(program[:1]) or arguments.json):
        message = "`extinstall run` needs a command after --, and leaves stdout to it."
        raise UsageError("bad-usage", message, "Write `extinstall run -- python train.py`, or `extinstall env --json`.")
    arguments.program = program
    if "features" in arguments:
        arguments.features = list(arguments.features)  # It may be the parser's own default.
    listed = next((name for name in ("names", "targets") if name in arguments), None)
    for at, word in enumerate(rest):
        if listed and not word.startswith("-"):
            setattr(arguments, listed, [*getattr(arguments, listed), word])
        elif "features" in arguments and _is_feature(word, command.options(), rest[at + 1 :]):
            arguments.features.append(word)
        else:
            unknown = word if word.startswith("-") else next(iter(_options_in(rest)), word)
            near = suggest(unknown.partition("=")[0], command.options())
            raise UsageError("bad-usage", f"Unknown argument '{unknown}'.", f"{near}See `{command.prog} --help`.")
    arguments.options = command.options()
    return arguments


def _options_in(words: Sequence[str]) -> list[str]:
    return [word for word in words if word.startswith("-")]


def _is_feature(word: str, options: Sequence[str], following: Sequence[str]) -> bool:
    """Not a misspelt option: one with `_` for `-`, or one that is close to an option and is followed by a value."""
    has_value = bool(following) and not following[0].startswith("-") and get_close_matches(word, options, cutoff=0.8)
    return bool(re.fullmatch(r"--[A-Za-z][\w-]*", word)) and word.replace("_", "-") not in options and not has_value


def split_program(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """Our own arguments, and the command after the `--` of `run`."""
    at = list(argv).index("--") if "--" in argv else len(argv)
    if command_of(argv[:at]) != "run":
        return list(argv), []
    return list(argv[:at]), list(argv[at + 1 :])


def _normalised(argv: Sequence[str]) -> list[str]:
    """Put the command first, `install` if there is none, and let a --build-option's value start with a dash."""
    words: list[str] = []
    with_value = _parser(argv[0] if argv and argv[0] in _COMMANDS else "build").options(with_value=True)
    command, seen_positional, remaining = None, False, list(argv)
    while remaining:
        word = remaining.pop(0)
        if word == "--build-option" and remaining:
            words.append(f"{word}={remaining.pop(0)}")
        elif word in with_value and remaining:
            words += [word, remaining.pop(0)]
        elif not word.startswith("-") and not seen_positional:
            seen_positional = True
            command = word if word in _COMMANDS else "install"
            words += [] if word in _COMMANDS else [word]
        else:
            words.append(word)
    if command is None and (not words or {"-h", "--help", "--version"} & set(words)):
        return words
    return [command or "install", *words]


def _add_options(name: str, parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--json", action="store_true", help="write one JSON document to stdout, and the rest to stderr")
    add("-v", "--verbose", action="count", default=0, help="show the build's output")
    add("-q", "--quiet", action="count", default=0, help="show only warnings and errors")
    if name == "recipes":
        add("name", nargs="?", metavar="NAME", help="show this recipe's features")
        return
    if name == "cache":
        add(
            "action", nargs="?", choices=("info", "list", "dir", "prune", "clear"), default="info", help="default: info"
        )
        add("--max-size", metavar="SIZE", help="prune down to this, as 2GB (default: the cache's limit)")
        add("--older-than", type=_count, metavar="DAYS", help="also prune what has not been used for this long")
        return
    if name == "explain":
        add("log", nargs="?", default="-", metavar="LOG", help="a file, or - for standard input (the default)")
        return
    add("--python", metavar="PATH", help="the target: an interpreter or an environment's folder")
    if name != "verify":
        add("--arch", metavar="LIST", help="the GPU architectures, as '8.0;9.0+PTX' or 'sm_80,sm_90'")
        add("--cuda-home", metavar="PATH", help="use this toolkit or refuse")
        add("--allow-minor-mismatch", action="store_true", help="accept a toolkit of torch's major CUDA version")
        add("--offline", action="store_true", help="use only the cache and local files")
    if name == "doctor":
        add("--report", action="store_true", help="print it in a form to paste into a bug report")
    if name in ("doctor", "run", "env"):
        return
    if name != "build":
        place = parser.add_mutually_exclusive_group().add_argument
        place("--user", action="store_true", help="use the user's site-packages, as pip does")
        place("--prefix", metavar="DIR", help="use this installation prefix, as pip does")
    add("--require-gpu", action="store_true", help="fail if the CUDA kernels could not be run")
    add(
        "--check-timeout",
        type=_seconds,
        default=DEFAULT_CHECK_TIMEOUT,
        metavar="SECONDS",
        help="the time for importing and running one module (default: %(default)g)",
    )
    add("--no-cache", action="store_true", help="reuse no wheel, compiled object or earlier verification")
    if name in ("verify", "repair"):
        add("names", nargs="*", metavar="NAME", help="a recipe or a distribution (default: those declared, else all)")
    if name == "verify":
        add("--arch", metavar="LIST", help="demand device code for these archs, instead of for the visible GPUs")
        return
    add("--jobs", type=_count, metavar="N", help="compilers at once (default: what cores and memory allow)")
    add("--store", metavar="PATH_OR_URL", help="a team's store of built wheels: a folder, or s3://bucket/prefix")
    add("--no-binary", action="store_true", help="build even where upstream publishes a wheel that fits")
    add("--no-deps", action="store_true", help="do not install the package's dependencies")
    add("--break-system-packages", action="store_true", help="allow installing into a system Python (PEP 668)")
    if name == "repair":
        return
    add("--stock", action="store_true", help="compile with upstream's commands exactly, without the speed-ups")
    add("--force", action="store_true", help="build again even if this build is in place")
    if name == "sync":
        add("--check", action="store_true", help="only report what is missing or stale; exit 1 if anything is")
        add("--locked", action="store_true", help="refuse if extinstall.lock is missing or would change")
        add("--upgrade", action="store_true", help="choose the sources anew instead of as extinstall.lock pins them")
        return
    add("targets", nargs="+", metavar="TARGET", help="a recipe, ./dir, an sdist or wheel, an archive URL, git+URL@ref")
    if name in ("install", "plan"):
        add("-e", "--editable", action="store_true", help="use the folder in place, with the verified modules in it")
    if name == "fetch":
        add("--tools", action="store_true", help="fetch nvcc and GCC even if this machine has its own")
    if name == "build":
        add("-o", "--output", default=".", metavar="DIR", help="where to put the wheel (default: here)")
    add(
        "--feature",
        dest="features",
        action="append",
        default=[],
        metavar="[NAME:]FEATURE",
        help="the same as --FEATURE",
    )
    add("--exact", action="store_true", help="replace the installed features instead of adding to them")
    add("--source", metavar="PATH_OR_URL", help="build the recipe from here instead of from upstream")
    add("--ref", help="the git commit, tag or branch to build")
    add(
        "--via",
        choices=("auto", "env", "config-settings", "global-option"),
        default="auto",
        help="how options reach setup.py",
    )
    add(
        "--build-option",
        dest="build_options",
        action="append",
        default=[],
        metavar="FLAG",
        help="a flag for setup.py; repeatable",
    )
    add(
        "--env",
        action="append",
        default=[],
        type=_variable,
        metavar="K=V",
        help="a variable for the build; repeatable",
    )
    add(
        "--expect",
        action="append",
        default=[],
        type=_module,
        metavar="MODULE",
        help="a compiled module that must result; repeatable",
    )


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name.isidentifier():
        raise argparse.ArgumentTypeError(f"'{text}' is not NAME=VALUE")
    return name, value


def _module(text: str) -> str:
    if not all(part.isidentifier() for part in text.split(".")):
        raise argparse.ArgumentTypeError(f"'{text}' is not a module's name")
    return text


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def _seconds(text: str) -> float:
    if not re.fullmatch(r"\d+(\.\d+)?", text) or float(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a number of seconds above 0")
    return float(text)
