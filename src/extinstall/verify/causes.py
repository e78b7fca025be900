"""Name the cause of a module's failure to load or to run, and its fix."""

from __future__ import annotations

import re

from extinstall.verify.model import VerifySpec

_REBUILD = None
#: All that a failure here can be put down to. `explain` knows more, such as a tolerance that a user's test missed.
_FIXES = {
    "torch-mismatch": _REBUILD,
    "cxx-abi-mismatch": _REBUILD,
    "cuda-runtime-mismatch": _REBUILD,
    "numpy-abi": _REBUILD,
    "no-gpu": "It needs the NVIDIA driver itself: install it where there is one.",
    "missing-cuda-library": "Install that library's NVIDIA wheel.",
    "missing-system-library": "Install that library, or ship it in the package.",
    "system-library-too-old": "Build it with this system's own compiler, or update the library that is too old.",
    "no-kernel-image": "Build it again with this GPU's --arch.",
    "driver-too-old": "Update the NVIDIA driver.",
    "gpu-out-of-memory": "Free some GPU memory, or choose a GPU with CUDA_VISIBLE_DEVICES.",
}
_LIBRARIES = (
    (r"lib(c10|torch|caffe2)(_(cpu|cuda|hip|python)\w*)?\.so", "torch-mismatch"),
    (r"libcuda\.so", "no-gpu"),
    (r"libcudart", "cuda-runtime-mismatch"),
    (r"lib(cu(blas|dnn|fft|file|pti|rand|solver|sparse)|nv|nccl)", "missing-cuda-library"),
)


def cause_of_lacking(library: str) -> str:
    """torch is imported before any module that needs it, so here a lacking library of torch's means another torch."""
    return next((code for pattern, code in _LIBRARIES if re.match(pattern, library)), "missing-system-library")


def cause_of(error: str) -> str | None:
    """`error` is an exception as a traceback ends with it."""
    from extinstall.diagnose.explain import explain_text

    lacking = re.search(r"([^\s/]+\.so[.\d]*): cannot open shared object", error)
    if lacking:
        return cause_of_lacking(lacking[1])
    if "is loaded from the cache" in error:
        return "missing-cuda-library"
    return next((item.code for item in explain_text(error, own=True) if item.code in _FIXES), None)


def fix_for(code: str, subject: VerifySpec) -> str:
    return _FIXES.get(code) or subject.fix
