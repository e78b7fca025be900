import pytest

from extinstall.build.failure import failure_in_log

BEFORE = """\
$ CFLAGS=-Werror python -m pip wheel .
  /env/torch/x.py:9: UserWarning: Failed to initialize NumPy: No module named 'numpy'
  a.cpp:3:1: warning: unused variable 'error' (error: none)
  [1/2] c++ -Werror=format-security -c error.cpp
"""
AFTER = """
  ninja: build stopped: subcommand failed.
  Traceback (most recent call last):
  subprocess.CalledProcessError: Command '['ninja', '-v']' returned non-zero exit status 1.
  RuntimeError: Error compiling objects for extension
  error: subprocess-exited-with-error
ERROR: Failed to build one or more wheels
"""


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("/t/CUDAContext.h:6:10: fatal error: cusparse.h: No such file or directory", "missing-cuda-header"),
        ("nvcc fatal   : Unsupported gpu architecture 'compute_70'", "unsupported-arch"),
        ('/s/kernel.cu(12): error: identifier "x" is undefined', "build-failed"),
        ("c++: fatal error: Killed signal terminated program cc1plus", "compiler-killed"),
        ("Killed", "compiler-killed"),
        ("/usr/bin/ld: cannot find -lcudart: No such file or directory", "missing-cuda-library"),
        ("x.cpp:1:1: fatal error: error writing to /tmp/x.s: No space left on device", "disk-full"),
        ("ModuleNotFoundError: No module named 'psutil'", "missing-build-requirement"),
    ],
)
def test_the_first_real_error_comes_first(tmp_path, line, code):
    log = tmp_path / "build.log"
    log.write_text(f"{BEFORE}  \x1b[31m{line}\x1b[0m{AFTER}")

    finding = failure_in_log("demo", log).finding

    assert (finding.code, finding.evidence[0]) == (code, line)
    assert str(log) in finding.message


@pytest.mark.parametrize(
    "line",
    [
        "one.c:1:10: fatal error: absent.h: No such file or directory",
        "a.cpp:3:9: error: no matching function for call to 'at::Tensor::size()'",
        "SyntaxError: invalid syntax",
        "error: option --nonsense not recognized",
        "CMake Error at CMakeLists.txt:40 (find_package):",
        '../meson.build:3:0: ERROR: Unknown function "projekt".',
    ],
)
def test_a_fault_in_the_source_is_only_a_failed_build(tmp_path, line):
    log = tmp_path / "build.log"
    log.write_text(f"$ python -m pip wheel --no-build-isolation .\n  {line}\n  error: subprocess-exited-with-error\n")

    finding = failure_in_log("demo", log).finding

    assert (finding.code, finding.evidence[0]) == ("build-failed", line)
    assert finding.message.endswith(str(log))
