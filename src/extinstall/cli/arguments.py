"""Parse the command line, in which the command may be left out and a recipe's features are written as options."""

from __future__ import annotations

import argparse
import os
import re
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, NoReturn, Sequence

from extinstall.__about__ import __version__
from extinstall.cli.options import COMMANDS, add_options, examples
from extinstall.cli.pip_options import REFUSED, respelled
from extinstall.reporting import UsageError, suggest

#: The commands of pip, uv and conda that have another name here.
_OTHER_TOOLS_COMMANDS = {
    **dict.fromkeys(("show", "freeze"), "list"),
    **dict.fromkeys(("update", "upgrade"), "install -U"),
    **{"remove": "uninstall", "download": "fetch", "check": "verify", "lock": "sync"},
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError("bad-usage", f"{message[0].upper()}{message[1:]}.", f"See `{self.prog} --help`.")

    def options(self, with_value: bool = False) -> list[str]:
        return [name for name, action in self._option_string_actions.items() if action.nargs != 0 or not with_value]


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Parse `argv`. The result also has `program`, which `run` starts, and `options`, the command's option names."""
    ours, program = split_program(argv)
    words = _normalised(ours)
    if not words or words[0] not in COMMANDS:
        _overview().parse_args(words)  # It prints the help or the version, or raises.
    parser = _parser(words[0])
    _refuse_unknown_with_value(words[1:], parser)
    arguments, rest = parser.parse_known_args(words[1:])
    if arguments.command == "run" and (not any(program[:1]) or arguments.json):
        message = "`extinstall run` needs a command after --, and leaves stdout to it."
        raise UsageError("bad-usage", message, "Write `extinstall run -- python train.py`, or `extinstall env --json`.")
    arguments.program = program
    positional = next((name for name in ("names", "targets") if name in arguments), None)
    for word in rest:
        if positional and not word.startswith("-"):
            setattr(arguments, positional, [*getattr(arguments, positional), word])
        elif "features" in arguments and _is_feature(word, parser):
            arguments.features = [*arguments.features, word]  # A copy: the list may be the parser's own default.
        else:
            unknown = word if word.startswith("-") else next((item for item in rest if item.startswith("-")), word)
            raise _unknown(unknown, parser)
    if arguments.command == "install" and arguments.targets and ours[0] != "install":
        _refuse_meant_as_command(*arguments.targets)
    if arguments.command == "install" and not (arguments.targets or arguments.requirement_files):
        message = "`extinstall install` needs a target."
        raise UsageError("bad-usage", message, "Name one. `extinstall sync` installs those that the project declares.")
    if getattr(arguments, "dry_run", False):
        as_plan = {**vars(_parser("plan").parse_args([])), **vars(arguments), "command": "plan"}
        arguments = argparse.Namespace(**as_plan)  # With the defaults of the options that only `plan` has.
    arguments.options = parser.options()
    return arguments


def command_of(argv: Sequence[str]) -> str | None:
    """The name of the command in `argv`, even if the other arguments do not parse."""
    return next(iter(_normalised(argv)), None)


def split_program(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split `argv` into extinstall's own arguments and the program that follows the `--` of `run`."""
    at = list(argv).index("--") if "--" in argv else len(argv)
    if command_of(argv[:at]) != "run":
        return list(argv), []
    return list(argv[:at]), list(argv[at + 1 :])


@lru_cache(maxsize=None)
def _parser(command: str) -> _Parser:
    """The parser of one command. Each is made on demand, since a pre-commit hook pays for start-up on every commit."""
    parser = _Parser(prog=f"extinstall {command}", description=COMMANDS[command].job, epilog=examples(command))
    parser.set_defaults(command=command)
    add_options(command, parser)
    return parser


def _overview() -> _Parser:
    """The top-level parser, which serves only --help, --version and usage errors."""
    job = "Install PyTorch C++/CUDA extensions, and prove that they work."
    parser = _Parser(prog="extinstall", description=job, epilog=examples("install", "verify"))
    parser.add_argument("--version", action="version", version=f"extinstall {__version__}")
    group = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        group.add_parser(name, help=command.job)
    return parser


def _unknown(word: str, parser: _Parser, hint: str = "") -> UsageError:
    name = word.partition("=")[0]
    near = suggest(name, [option for option in parser.options() if option.startswith(name)] or parser.options())
    return UsageError("bad-usage", f"Unknown argument '{word}'.", f"{near}{hint}See `{parser.prog} --help`.")


def _refuse_meant_as_command(first: str, *others: str) -> None:
    """Refuse a first target that is more likely a command, since anyone may have put that name on the index."""
    if "install" in others and re.fullmatch(r"(pip|python)[\d.]*|uv", first):
        raise UsageError("bad-usage", f"'{first}' is not a target.", "Write extinstall in place of pip install.")
    near = get_close_matches(first, [name for name in COMMANDS if len(name) > 5], cutoff=0.85)  # `plain` is no `plan`.
    meant = _OTHER_TOOLS_COMMANDS.get(first) or next(iter(near), None)
    if meant and first.isalpha():
        from extinstall.model.recipe_lookup import all_recipes

        if first not in all_recipes():
            fix = f"Did you mean `extinstall {meant}`? For the package of that name: extinstall install {first}"
            raise UsageError("unknown-recipe", f"There is no command or recipe named '{first}'.", fix)


def _is_feature(word: str, parser: _Parser) -> bool:
    """Whether `--word` can be a feature: it is no option, even with `-` for `_`."""
    return bool(re.fullmatch(r"--[A-Za-z][\w-]*", word)) and word.replace("_", "-") not in parser.options()


def _refuse_unknown_with_value(words: Sequence[str], parser: _Parser) -> None:
    """Refuse an option that we lack before argparse takes its value for a target, which would then be fetched."""
    if "--feature" not in parser.options():
        return
    for word, following in zip(words, [*words[1:], "-"]):
        if instead := REFUSED.get(word.partition("=")[0]):
            raise UsageError("bad-usage", f"extinstall does not take pip's {word.partition('=')[0]}.", instead)
        may_have_value = _is_feature(word, parser) and not following.startswith("-")
        if may_have_value and not _precedes_target(word, following, parser):
            raise _unknown(word, parser, "If it is a flag of the project's setup.py, put it after the targets. ")


def _precedes_target(word: str, following: str, parser: _Parser) -> bool:
    """Whether `--word following` is a feature and a target, as in `--cuda-ext apex`, and not an option and a value."""
    from extinstall.model.recipe import feature_name, generic_recipe
    from extinstall.model.recipe_lookup import all_recipes

    recipes = [generic_recipe(""), *all_recipes().values()]
    if any(feature_name(word) in recipe.features for recipe in recipes):
        return True
    name = re.split(r"[\[<>=!~ @]", following)[0]
    is_source = re.search(r"git\+|\.(whl|zip|tgz|tar(\.\w+)?)\b", following) or any(
        os.path.isfile(os.path.join(name, file)) for file in ("setup.py", "pyproject.toml")
    )
    is_target = is_source or any(recipe.is_named(name) for recipe in recipes[1:])
    return bool(is_target) and not get_close_matches(word, parser.options(), cutoff=0.8)


def _normalised(argv: Sequence[str]) -> list[str]:
    """Put the command first, `install` if there is none, and respell what argparse would misread."""
    words: list[str] = []
    possible = argv[:1] if argv and argv[0] in COMMANDS else ("install", "build")
    with_value = [option for name in possible for option in _parser(name).options(with_value=True)]
    command, seen_positional, remaining = None, False, list(respelled(argv))
    while remaining:
        word = remaining.pop(0)
        if word in with_value and remaining:
            words += [word, remaining.pop(0)]
        elif not word.startswith("-") and not seen_positional:
            seen_positional = True
            command = word if word in COMMANDS else "install"
            words += [] if word in COMMANDS else [word]
        else:
            words.append(word)
    if command is None and (not words or {"-h", "--help", "--version"} & set(words)):
        return words
    return [command or "install", *words]
