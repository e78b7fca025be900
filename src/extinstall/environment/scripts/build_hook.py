"""A setuptools plugin that sees what setup.py declares, and lets independent modules build side by side.

The build environment registers `observe` under `setuptools.finalize_distribution_options`, so upstream's files
stay untouched. Its settings arrive as JSON in EXTINSTALL_HOOK.
"""

from __future__ import annotations

import contextlib
import copy
import hashlib
import json
import os
import re
import shutil
import sys
from typing import Any

#: How many files ninja starts at once. Each costs a small process while it waits for the job pool.
_QUEUED = 48
#: Characters that break an include path: ninja expands `$`, and nvcc splits or misquotes at the others.
_MISREAD = frozenset("$'\"`,\\")


def observe(distribution: Any) -> None:
    run_commands = distribution.run_commands

    def run() -> None:  # Only by now has setuptools read pyproject.toml, which can declare modules too.
        prepare(distribution)
        run_commands()

    distribution.run_commands = run


def prepare(distribution: Any) -> None:
    """Write the declared modules to a file for extinstall, and wrap `build_ext` where that is needed and safe."""
    settings = json.loads(os.environ.get("EXTINSTALL_HOOK", "null"))
    if set("${}").intersection(sys.prefix):  # distutils would expand these, though a wheel does not use the prefix.
        distribution.get_option_dict("install").setdefault("prefix", ("extinstall", "/prefix"))
    if settings:
        report_attempts(distribution.get_command_class("build_ext"), settings["attempted"])
        # Times cannot tell whether an object that came with the source is still good: headers and flags have none.
        distribution.get_option_dict("build_ext").setdefault("force", ("extinstall", "1"))
        if settings["required"] and "bdist_wheel" in distribution.commands:
            require_declared(distribution, settings["required"], settings["lacking"])
    # An extension without sources is a placeholder for CMake or the like, and its name need not be a module's.
    extensions = [item for item in distribution.ext_modules or () if getattr(item, "sources", None)]
    if not settings or not extensions:
        return
    declared = {"folder": os.getcwd(), "modules": dict(describe(item, distribution) for item in extensions)}
    # setup.py may run for the metadata first, and only the last run sees the flags.
    partial = f"{settings['declared']}.{os.getpid()}"
    with open(partial, "w", encoding="utf-8") as stream:
        json.dump(declared, stream)
    os.replace(partial, settings["declared"])
    if settings["archs"] and hasattr(sys.modules.get("torch.utils.cpp_extension"), "_get_cuda_arch_flags"):
        enforce_archs(sys.modules["torch.utils.cpp_extension"], settings["archs"])
    command = distribution.cmdclass.get("build_ext")
    if command and may_queue(command, settings):
        distribution.cmdclass["build_ext"] = queueing(command, settings["side_by_side"])
    folders = [sys.prefix, sys.base_prefix, *(folder for item in extensions for folder in item.include_dirs)]
    if "torch" in sys.modules and any(_MISREAD.intersection(str(folder)) for folder in folders):
        links = os.path.join(os.path.dirname(settings["declared"]), "includes")
        distribution.cmdclass["build_ext"] = linking_includes(distribution.get_command_class("build_ext"), links)


def require_declared(distribution: Any, required: dict[str, bool], report: str) -> None:
    """End the build, and name in `report` each module that is not declared, or lacks the .cu file that it must have."""
    described = [describe(item, distribution) for item in distribution.ext_modules or ()]
    if not all(sources for _, sources in described):  # CMake or the like decides what is built.
        return
    lacking = []
    for name, needs_cuda in required.items():
        # A build may move a module into a package.
        files = [path for declared, sources in described if f".{name}".endswith(f".{declared}") for path in sources]
        if not files or (needs_cuda and not any(path.endswith(".cu") for path in files)):
            lacking.append(f"the CUDA code of {name}" if files else name)
    if lacking:
        with open(report, "w", encoding="utf-8") as stream:
            stream.write(", ".join(lacking))
        sys.exit(f"extinstall: setup.py does not declare {', '.join(lacking)}")


def enforce_archs(builder: Any, settings: dict[str, Any]) -> None:
    """Have torch's `cpp_extension` use the planned archs if setup.py has set a list that cannot serve here."""
    arch_flags = builder._get_cuda_arch_flags

    def with_usable_list(*arguments: Any, **options: Any) -> Any:
        own = os.environ.get("TORCH_CUDA_ARCH_LIST", "")
        if own == settings["list"]:
            return arch_flags(*arguments, **options)
        with contextlib.suppress(ValueError, IndexError):  # torch knows no such arch, or has no GPU to ask.
            flags = arch_flags(*arguments, **options)
            if not flags or can_serve(flags, settings):
                return flags
        suffixed = re.findall(r"(\d+)\.(\d)([af])", own)  # Code for 9.0a may do nothing on plain 9.0.
        suffixes = {f"{x}.{y}": suffix for x, y, suffix in suffixed if f"sm_{x}{y}{suffix}" in settings["usable"]}
        planned = re.sub(r"\d+\.\d\b", lambda arch: arch[0] + suffixes.get(arch[0], ""), settings["list"])
        os.environ["TORCH_CUDA_ARCH_LIST"] = planned
        open(settings["marker"], "w").close()
        return arch_flags(*arguments, **options)

    builder._get_cuda_arch_flags = with_usable_list


def can_serve(flags: list[str], settings: dict[str, Any]) -> bool:
    """Whether every code of these -gencode flags is usable, and each planned GPU finds one that serves it."""
    codes = set(re.findall(r",code=(\w+)", " ".join(flags)))
    return codes.issubset(settings["usable"]) and all(codes.intersection(serving) for serving in settings["serving"])


def describe(extension: Any, distribution: Any) -> tuple[str, list[str]]:
    """The name by which an extension is imported, and its sources."""
    name = ".".join(filter(None, [distribution.ext_package, extension.name])).replace("/", ".")
    return re.sub(r"\.__init__$", "", name), [str(path) for path in extension.sources]


def report_attempts(command: Any, file: str) -> None:
    """Have the innermost `build_extension`, which compiles, first add its module to `file` as a line of JSON."""
    owners = [base for base in command.__mro__ if "build_extension" in vars(base)]
    if not owners or is_project_class(owners[-1]):
        return
    build_extension = owners[-1].build_extension

    def reporting(self: Any, extension: Any) -> Any:
        if extension.sources:
            with open(file, "a", encoding="utf-8") as stream:
                stream.write(json.dumps(describe(extension, self.distribution)) + "\n")
        return build_extension(self, extension)

    owners[-1].build_extension = reporting


def linking_includes(base: Any, links: str) -> Any:
    """Subclass `build_ext` to reach include folders with misread characters through links, which only builds need."""

    def plain(folder: Any) -> Any:
        if not _MISREAD.intersection(str(folder)):
            return folder
        link = os.path.join(links, hashlib.sha256(os.fsencode(folder)).hexdigest()[:16])
        os.makedirs(links, exist_ok=True)
        if not os.path.lexists(link):
            os.symlink(os.path.abspath(folder), link)
        return link

    class build_ext(base):  # type: ignore[misc]
        def run(self) -> None:
            for owner in (self, *self.extensions):
                owner.include_dirs = list(map(plain, owner.include_dirs))
            super().run()

    return build_ext


def may_queue(command: Any, settings: dict[str, Any]) -> bool:
    """Whether queueing is safe: setup.py names no compilers, and a recipe vouches for any build steps of its own."""
    steps = {"run", "build_extension", "build_extensions"}
    has_own_steps = any(steps.intersection(vars(base)) for base in command.__mro__ if is_project_class(base))
    uses_launchers = all(os.environ.get(name) == value for name, value in settings["launchers"].items())
    return bool(settings["queue_all"] and uses_launchers and (settings["side_by_side"] or not has_own_steps))


def is_project_class(base: type) -> bool:
    """Whether the project defines this class, and not a library such as scikit-build-core, which wraps every build."""
    if base.__module__ == "__main__" or base.__module__ not in sys.modules:
        return True
    file = getattr(sys.modules[base.__module__], "__file__", None)
    return file is not None and os.path.realpath(file).startswith(os.getcwd() + os.sep)


def queueing(base: Any, side_by_side: bool) -> Any:
    """Subclass `build_ext` to start every file at once. The job pool orders them, and limits how many really run."""

    class build_ext(base):  # type: ignore[misc]
        def build_extensions(self) -> None:
            if side_by_side and hasattr(self, "use_ninja") and shutil.which("ninja"):
                self.use_ninja = True  # A setup.py that turns it off compiles one file at a time.
            # Without ninja, torch swaps the compiler of a shared object for each file: not thread-safe.
            if getattr(self, "use_ninja", False):
                os.environ["MAX_JOBS"] = str(max(_QUEUED, int(os.environ["MAX_JOBS"])))
                if side_by_side:
                    self.parallel = len(self.extensions)
            super().build_extensions()

        def build_extension(self, extension: Any) -> None:
            own = copy.copy(self)
            if side_by_side:  # Each module needs a build.ninja of its own.
                own.build_temp = os.path.join(self.build_temp, extension.name)
            base.build_extension(own, extension)

    return build_ext
