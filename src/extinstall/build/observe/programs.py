"""What is known of the programs that builds run."""

from __future__ import annotations

import re

SHELL = re.compile(r"(ba|da|a|k|z)?sh|busybox")
MAKE = re.compile(r"g?make")
GIT = re.compile(r"git(-.+)?")
COMPILER = re.compile(r"(.+-)?(cc|c\+\+|gcc|g\+\+|clang|clang\+\+|nvcc|s?ccache)(-[\d.]+)?(\.real)?")
LINKER = re.compile(r"(.+-)?(ld(\.\w+)?|lld|mold|wild|zig|tcc)(-[\d.]+)?(\.real)?")
#: They only decide what to run or when, or edit what the build has made. Which one is here does not shape the result.
DRIVER = re.compile(r"ninja(-build)?|samu|s?ccache|patchelf|ldconfig(\.real)?|nvidia-smi|uv")
_OTHERS_BY_NAME = re.compile(
    r"cc1\w*|collect2|lto1|lto-wrapper|cicc|cudafe\+\+|ptxas|fatbinary|nvlink|nvdisasm|cuobjdump|cmake|pkgconf|pkg-config"
    r"|(.+-)?(as|ld(\.\w+)?|lld|mold|ar|ranlib|nm|strip|objcopy|objdump|readelf)(-[\d.]+)?"
    r"|env|uname|cat|cp|mv|rm|ln|mkdir|touch|chmod|echo|printf|true|false|dirname|basename|readlink|realpath|nproc"
    r"|grep|sed|tr|cut|head|tail|sort|ls|find|which|getconf|lscpu|file|sleep"
)


def asks_for_variables_by_name(program: str) -> bool:
    """Whether the program calls getenv for each variable that it uses. Others, like make and perl, read them all."""
    return any(known.fullmatch(program) for known in (COMPILER, DRIVER, GIT, _OTHERS_BY_NAME))
