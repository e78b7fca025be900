"""The things that a generated project can depend on. Each holds a digit, and `demo.answer()` reports them all.

Each function adds one input to a `Scene`. For most, the digit 0 means that the file or the variable is not there.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable

from generated.backends import Lookup


@dataclass
class Scene:
    """All that a build will find. Paths are relative to the project, unless they are absolute."""

    #: A folder far from the project.
    far: Path
    files: dict[str, str] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    #: Files for the site-packages of every environment.
    site_files: dict[str, str] = field(default_factory=dict)
    #: Lines for the top of core.c.
    code: list[str] = field(default_factory=list)
    macros: dict[str, Lookup] = field(default_factory=dict)
    include_folders: list[str] = field(default_factory=list)
    #: Static libraries to link. Their entries in `files` are C code, which is compiled as it is written.
    archives: list[str] = field(default_factory=list)
    #: The subject of the newest commit.
    subject: str = "0"

    def header(self, path: str, macro: str, digit: int) -> None:
        self.files[path] = f"#define {macro} {digit}\n"


#: By the name of the macro that carries the digit.
INPUTS: dict[str, Callable[[Scene, str, int], None]] = {}


def an_input(add: Callable[[Scene, str, int], None]) -> None:
    INPUTS[add.__name__.upper()] = add


@an_input
def in_the_source(scene: Scene, macro: str, digit: int) -> None:
    scene.code.append(f"#define {macro} {digit}")


@an_input
def number_of_sources(scene: Scene, macro: str, digit: int) -> None:
    scene.code += ["extern int parts;", f"#define {macro} parts"]
    for number in range(digit % 3):
        text = "extern int parts;\n__attribute__((constructor)) static void count(void) { parts++; }\n"
        scene.files[f"parts/part{number}.c"] = text


@an_input
def header_in_a_folder_named_dist(scene: Scene, macro: str, digit: int) -> None:
    scene.code.append('#include "dist/reduce.h"')
    scene.header("dist/reduce.h", macro, digit)


@an_input
def header_that_git_ignores(scene: Scene, macro: str, digit: int) -> None:
    scene.code.append('#include "ignored/config.h"')
    scene.header("ignored/config.h", macro, digit)


@an_input
def header_above_the_project(scene: Scene, macro: str, digit: int) -> None:
    scene.code.append('#include "../common/above.h"')
    scene.header("../common/above.h", macro, digit)


@an_input
def header_behind_a_link(scene: Scene, macro: str, digit: int) -> None:
    scene.code.append('#include "linked/behind.h"')
    scene.links["linked"] = "../behind"
    scene.header("../behind/behind.h", macro, digit)


@an_input
def where_a_link_leads(scene: Scene, macro: str, digit: int) -> None:
    scene.code.append("#include <sdk.h>")
    scene.include_folders.append(f"{scene.far}/current")
    scene.links[f"{scene.far}/current"] = f"sdk-{digit % 3}"
    for version in range(3):
        scene.header(f"{scene.far}/sdk-{version}/sdk.h", macro, version)


@an_input
def header_that_hides_another(scene: Scene, macro: str, digit: int) -> None:
    scene.code.append("#include <hidden.h>")
    scene.include_folders += [f"{scene.far}/early", "local", "default"]
    scene.files["local/README"] = ""
    scene.header("default/hidden.h", macro, 0)
    if digit:
        scene.header(f"{scene.far}/early/hidden.h" if digit % 2 else "local/hidden.h", macro, digit)


@an_input
def optional_header_on_cpath(scene: Scene, macro: str, digit: int) -> None:
    scene.code += ["#if __has_include(<optional.h>)", "#include <optional.h>", "#else", f"#define {macro} 0", "#endif"]
    scene.variables["CPATH"] = f"{scene.far}/cpath"
    if digit:
        scene.header(f"{scene.far}/cpath/optional.h", macro, digit)


@an_input
def static_library(scene: Scene, macro: str, digit: int) -> None:
    # torch compiles every file as C++, which would mangle the name.
    scene.code += ['int archived(void) __asm__("archived");', f"#define {macro} archived()"]
    scene.archives.append(f"{scene.far}/libfar.a")
    scene.files[f"{scene.far}/libfar.a"] = f"int archived(void) {{ return {digit}; }}\n"


@an_input
def compiler_flag(scene: Scene, macro: str, digit: int) -> None:
    scene.code += [f"#ifndef {macro}", f"#define {macro} 0", "#endif"]
    if digit:
        scene.variables["CFLAGS"] = f"-D{macro}={digit}"


@an_input
def variable(scene: Scene, macro: str, digit: int, name: str = "DEMO_LEVEL") -> None:
    scene.macros[macro] = Lookup("variable", name)
    if digit:
        scene.variables[name] = str(digit)


@an_input
def variable_like_a_secret(scene: Scene, macro: str, digit: int) -> None:
    INPUTS["VARIABLE"](scene, macro, digit, "DEMO_EOS_TOKEN")


@an_input
def file_of_settings(scene: Scene, macro: str, digit: int) -> None:
    scene.macros[macro] = Lookup("file", f"{scene.far}/settings.txt")
    scene.files[f"{scene.far}/settings.txt"] = str(digit)


@an_input
def program_on_the_path(scene: Scene, macro: str, digit: int) -> None:
    scene.macros[macro] = Lookup("command", "demo-config")
    scene.files[f"{scene.far}/late-bin/demo-config"] = f"#!/bin/sh\necho {digit % 2}$DEMO_CONFIG\n"
    if digit % 3 == 1:
        scene.files[f"{scene.far}/early-bin/demo-config"] = f"#!{sys.executable}\nprint({digit})\n"
    if digit % 3 == 2:
        scene.variables["DEMO_CONFIG"] = str(digit)


@an_input
def answer_of_pkg_config(scene: Scene, macro: str, digit: int) -> None:
    scene.macros[macro] = Lookup("command", "pkg-config --modversion far")
    scene.variables["PKG_CONFIG_PATH"] = f"{scene.far}/pc-{digit % 2}"
    for folder in range(2):
        scene.files[f"{scene.far}/pc-{folder}/far.pc"] = f"Name: far\nDescription: far\nVersion: {folder}{digit // 2}\n"


@an_input
def installed_package(scene: Scene, macro: str, digit: int) -> None:
    scene.macros[macro] = Lookup("command", "python -B -m helper")
    scene.site_files.update({"helper/__init__.py": "", "helper/__main__.py": f"print({digit})\n"})


@an_input
def newest_commit(scene: Scene, macro: str, digit: int) -> None:
    scene.macros[macro] = Lookup("command", "git log -1 --format=%s")
    scene.subject = str(digit)
