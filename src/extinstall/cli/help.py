"""What --help says of each command."""

from __future__ import annotations

from typing import NamedTuple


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
    "plan": Help("show every decision and its reason; compile nothing", ("extinstall plan apex --cuda-ext",)),
    "build": Help(
        "build a verified wheel; install nothing", ("extinstall build apex --cuda-ext --arch '8.0;9.0' -o wheels",)
    ),
    "fetch": Help("download all that a later --offline install needs", ("extinstall fetch apex --cuda-ext --tools",)),
    "sync": Help(
        "make the environment match the project's [tool.extinstall]",
        ("extinstall sync", "extinstall sync --locked --check"),
    ),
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
}
_WITH_FEATURES = {"install", "plan", "build", "fetch"}
_FEATURES = "A recipe's features, such as --cpp-ext and --cuda-ext, are options too: see `extinstall recipes NAME`."


def examples(*commands: str) -> str:
    lines = ["examples:", *(f"  {line}" for name in commands for line in COMMANDS[name].examples)]
    return "\n".join([*lines, "", _FEATURES] if _WITH_FEATURES.intersection(commands) else lines)
