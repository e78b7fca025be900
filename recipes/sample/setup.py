"""Like the packages that extinstall is for, this builds no binary unless it is told to."""

import os
import sys

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension


def wanted(flag: str, variable: str) -> bool:
    if flag in sys.argv:
        sys.argv.remove(flag)
        return True
    return os.environ.get(variable) == "1"


# Optimising and debug information would only slow the build of so little code.
QUICK = {"cxx": ["-O0", "-g0"], "nvcc": []}

modules = []
if wanted("--cpp_ext", "SAMPLE_CPP_EXT"):
    modules.append(CppExtension("extinstall_sample._cpp", ["csrc/cpp.cpp"], extra_compile_args=QUICK))
if wanted("--cuda_ext", "SAMPLE_CUDA_EXT"):
    sources = ["csrc/cuda.cpp", "csrc/kernel.cu"]
    modules.append(CUDAExtension("extinstall_sample._cuda", sources, extra_compile_args=QUICK))

setup(
    name="extinstall-sample",
    version="1.0",
    description="A small torch extension for trying extinstall",
    packages=["extinstall_sample"],
    install_requires=["torch"],
    ext_modules=modules,
    cmdclass={"build_ext": BuildExtension},
)
