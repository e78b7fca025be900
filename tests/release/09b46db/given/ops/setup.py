"""It is only ever read, by `plan` and `fetch`."""

import os
import sys

from setuptools import setup
from torch.utils.cpp_extension import CUDA_HOME, CppExtension, CUDAExtension

modules = []
if "--cpp_ext" in sys.argv:
    modules.append(CppExtension("ops.one", ["one.cpp"], extra_compile_args=["-O0", "-Wall"]))
    modules.append(CppExtension("ops.later", ["later.cpp"]))
if os.environ.get("OPS_CUDA") and CUDA_HOME:
    modules.append(CUDAExtension("ops.kernels", ["kernels.cu"]))
setup(name="ops", version="1.0", extras_require={"kit": []}, ext_modules=modules)
