"""An exception from a module under test gets a cause code."""

import pytest

from extinstall.diagnose.explain import cause_of

LACKING = ": cannot open shared object file: No such file or directory"


@pytest.mark.parametrize(
    ("error", "code"),
    [
        ("ImportError: /x/m.so: undefined symbol: __cudaPopCallConfiguration", "cuda-runtime-mismatch"),
        ("ImportError: /x/m.so: undefined symbol: _ZN2at4_ops5zeros4callEv", "torch-mismatch"),
        ("OSError: /x/m.so: undefined symbol: _ZTVN5torch8autograd4NodeE", "torch-mismatch"),
        (f"ImportError: libtorch_cuda.so{LACKING}", "torch-mismatch"),
        (f"ImportError: libcudart.so.11.0{LACKING}", "cuda-runtime-mismatch"),
        (f"ImportError: libcuda.so.1{LACKING}", "no-gpu"),
        (f"ImportError: libcublas.so.12{LACKING}", "missing-cuda-library"),
        (f"ImportError: libcurl.so.4{LACKING}", "missing-system-library"),
        ("ImportError: /lib/libc.so.6: version `GLIBC_2.99' not found (required by m.so)", "system-library-too-old"),
        ("ImportError: A module that was compiled using NumPy 1.x cannot be run in\nNumPy 2.0.0", "numpy-abi"),
        ("ValueError: numpy.dtype size changed, may indicate binary incompatibility. Expected 96", "numpy-abi"),
        ("RuntimeError: CUDA error: no kernel image is available for execution on the device", "no-kernel-image"),
        ("RuntimeError: CUDA error: the provided PTX was compiled with an unsupported toolchain.", "driver-too-old"),
        ("OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 MiB", "gpu-out-of-memory"),
        ("AssertionError: Greatest absolute difference: 0.001 at index (0,)", None),
        ("ImportError: /x/m.so: undefined symbol: helper", None),
    ],
)
def test_causes(error, code):
    assert cause_of(error) == code
