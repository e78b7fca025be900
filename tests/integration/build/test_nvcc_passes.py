"""nvcc's passes over a file run side by side, and give what nvcc itself gives."""

import os
import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from extinstall.build.compile.attempts import Tuning
from extinstall.build.compile.call import Call
from extinstall.build.compile.pool import Pool
from extinstall.build.compile.porter import Porter
from extinstall.build.compile.times import CompileTimes
from extinstall.environment.scripts import SCRIPTS
from support.processes import wait_for
from support.projects import write

NVCC = shutil.which("nvcc")
pytestmark = pytest.mark.skipif(NVCC is None, reason="needs nvcc")

ARCHS = ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=[sm_90,compute_90]"]
KERNEL = """
#ifdef __CUDA_ARCH__
#include "only on the device.h"
#else
#include "host.h"
#endif
namespace { __global__ void scale(float* x) { int unused; x[threadIdx.x] *= FACTOR; } }
void LAUNCH(float* x) { scale<<<1, 1>>>(x); }
"""
#: As the host compiler, it notes how many preprocessors run at once. Each waits a while for the others.
COUNTING = """#!/bin/sh
case "$*" in *" -E "*kernel.cu*)
  echo 1 >> trace
  for _ in $(seq {patience}); do [ "$(grep -c '^1' trace)" -lt 3 ] && sleep 0.05; done
  echo -1 >> trace
esac
exec gcc "$@"
"""
#: As the host compiler, it has the device's pass wait for the host's to begin, and the host's for the test.
STALLING = """#!/bin/sh
case "$*" in
  *-D__CUDA_ARCH__=*" -E "*) until [ -e host-began ]; do sleep 0.05; done;;
  *" -E "*kernel.cu*) touch host-began; until [ -e go-on ]; do sleep 0.05; done;;
esac
exec gcc "$@"
"""


def pool_of(jobs, tree):
    return Pool(jobs, Tuning(), CompileTimes(tree), Porter())


@pytest.fixture
def compile_(tmp_path):
    """Has the job pool compile kernel.cu through the script, and plays the launcher's part."""
    write(tmp_path, {"kernel.cu": KERNEL, "only on the device.h": "#define FACTOR 3", "host.h": "#define FACTOR 3"})

    def launch(order):
        env = {**os.environ, **order["env"]}
        done = subprocess.run(order["run"], cwd=order["folder"], env=env, capture_output=True, text=True)
        return {"code": done.returncode, "said": done.stderr}

    def run(*arguments, pool=None, folder=tmp_path):
        pool = pool or pool_of(3, tmp_path)
        program = (sys.executable, "-BES", str(SCRIPTS / "nvcc_passes.py"), str(tmp_path / "pool"), NVCC)
        with pool.serving(tmp_path / "pool"):
            last = pool.compile(Call(program, ("-c", "kernel.cu", *arguments), folder, is_nvcc=True), launch)
        return SimpleNamespace(returncode=last["exit"], stderr=last["say"])

    return run


def device_code(file):
    """The object's kernels for every arch, without the hashes in their names."""
    section = file.with_suffix(".fatbin")
    subprocess.run(["objcopy", "-O", "binary", "-j", ".nv_fatbin", file, section], check=True)
    return re.sub(rb"[0-9a-f]{8}(?=_9_kernel_cu)|(?<=_kernel_cu_)[0-9a-f]{8}", b"", section.read_bytes())


def headers(depfile):
    return {os.path.realpath(word) for word in re.findall(r"(?:\\ |[^\s\\])+", depfile.read_text())}


def test_the_code_the_headers_and_the_warnings_are_nvccs_own(compile_, tmp_path):
    flags = [*ARCHS, "-Xfatbin=-compress=false", "-MD", "-MT", "kernel.o"]
    command = [NVCC, "-c", "kernel.cu", *flags, "-o", "stock.o", "-MF", "stock.d"]
    stock = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)

    ours = compile_(*flags, "-o", "ours.o", "-MF", "ours.d")

    assert ours.returncode == 0, ours.stderr
    assert device_code(tmp_path / "ours.o") == device_code(tmp_path / "stock.o") != b""
    assert {name for name in headers(tmp_path / "stock.d") if name.endswith(".h")} <= headers(tmp_path / "ours.d")
    assert r"only\ on\ the\ device.h" in (tmp_path / "ours.d").read_text()
    assert "unused" in ours.stderr
    assert set(ours.stderr.splitlines()) == set(stock.stderr.splitlines())


@pytest.mark.parametrize(("jobs", "patience"), [(1, 1), (2, 10), (3, 600)])
def test_as_many_passes_run_at_once_as_there_are_free_slots(compile_, tmp_path, jobs, patience):
    write(tmp_path, {"counting-gcc": COUNTING.format(patience=patience)})
    (tmp_path / "counting-gcc").chmod(0o755)
    pool = pool_of(jobs, tmp_path)

    assert compile_(*ARCHS, "-o", "kernel.o", "-ccbin", "./counting-gcc", pool=pool).returncode == 0

    steps = [int(line) for line in (tmp_path / "trace").read_text().split()]
    assert len(steps) == 6
    assert min(jobs, 3) >= max(sum(steps[:end]) for end in range(7)) >= (3 if jobs == 3 else 1)


def test_the_slot_of_a_pass_that_has_ended_goes_to_other_work_while_the_file_is_unfinished(compile_, tmp_path):
    (write(tmp_path, {"stalling-gcc": STALLING}) / "stalling-gcc").chmod(0o755)
    pool = pool_of(2, tmp_path)

    def other_work():
        wait_for((tmp_path / "host-began").exists, seconds=120)
        with pool.slots.taken(0):
            return not (tmp_path / "go-on").exists()

    with ThreadPoolExecutor() as threads:
        compiling = threads.submit(compile_, ARCHS[0], "-o", "kernel.o", "-ccbin", "./stalling-gcc", pool=pool)
        try:
            assert threads.submit(other_work).result(timeout=120)
        finally:
            write(tmp_path, {"host-began": "", "go-on": ""})

    assert compiling.result().returncode == 0
    assert pool.times.measured()["kernel.cu"].seconds > 0


def test_files_of_one_name_keep_their_own_kernels_in_a_device_link(compile_, tmp_path):
    """`one` and `two` differ only in the folder that the command runs in, and `two` and `three` only in the command."""
    for name in ("one", "two"):
        write(tmp_path / name, {"kernel.cu": f"#ifndef LAUNCH\n#define LAUNCH {name}\n#endif{KERNEL}"})
    for folder, *flags in (("one", "-o", "k.o"), ("two", "-o", "k.o"), ("two", "-o", "3.o", "-DLAUNCH=three")):
        assert compile_(ARCHS[0], "-rdc=true", "-I..", *flags, folder=tmp_path / folder).returncode == 0

    command = [NVCC, ARCHS[0], "one/k.o", "two/k.o", "two/3.o", "-dlink", "-o", "linked.o", "-Xfatbin=-compress=false"]
    linked = subprocess.run(command, cwd=tmp_path, capture_output=True)

    assert linked.returncode == 0, linked.stderr
    assert len(set(re.findall(rb"_ZN\d+_GLOBAL__N_\w+?scaleEPf", (tmp_path / "linked.o").read_bytes()))) == 3


@pytest.mark.parametrize("header", ["host.h", "only on the device.h"])
def test_an_error_in_any_pass_fails_the_compile(compile_, tmp_path, header):
    write(tmp_path, {header: "#define FACTOR nonsense"})

    failed = compile_(ARCHS[0], "-o", "kernel.o", "-MD")

    assert failed.returncode != 0
    assert 'identifier "nonsense" is undefined' in failed.stderr
    assert not (tmp_path / "kernel.o").exists()


def test_after_a_failure_no_pass_waits_for_a_slot_and_no_other_file_starts_unawares(compile_, tmp_path):
    """Other work waits for the only slot. It gets that once the pool knows of the failure, and then keeps it."""
    stalling = STALLING.replace("until [ -e host-began ]", "touch device-began; until [ -e go-on ]")
    (write(tmp_path, {"stalling-gcc": stalling, "only on the device.h": "#error no"}) / "stalling-gcc").chmod(0o755)
    write(tmp_path, {"build.ninja": ""})
    pool = Pool(1, Tuning(), CompileTimes(tmp_path), Porter(), stop_at_failure=True)

    with ThreadPoolExecutor() as threads:
        compiling = threads.submit(compile_, *ARCHS, "-o", "kernel.o", "-ccbin", "./stalling-gcc", pool=pool)
        wait_for((tmp_path / "device-began").exists, seconds=120)
        threading.Timer(0.5, (tmp_path / "go-on").touch).start()
        with pool.slots.taken(float("inf"), is_begun=True):
            assert pool._failed
            assert "#error no" in compiling.result(timeout=120).stderr


@pytest.mark.parametrize(("flag", "made"), [("--keep", "kernel.cpp4.ii"), ("--threads=2", "kernel.o")])
def test_steps_of_another_form_are_left_to_nvcc(compile_, tmp_path, flag, made):
    assert compile_(ARCHS[0], "-o", "kernel.o", flag).returncode == 0
    assert (tmp_path / made).is_file()


@pytest.mark.parametrize(
    ("flags", "program"),
    [
        ("-MD -MT kernel.o -MF kernel.d", "passes"),
        ("-Xptxas -v --ptxas-options -v -Xptxas=-v", "passes"),
        ("-Xptxas -v -v", "nvcc"),
        ("--time=times.csv", "nvcc"),
        ("--dryrun", "nvcc"),
        ("-MD -MP", "nvcc"),
        ("-MD -MT=other", "nvcc"),
        ("-MD --dependency-target-name other", "nvcc"),
        ("--options-file flags", "nvcc"),
    ],
)
def test_a_flag_that_the_steps_do_not_show_is_left_to_nvcc(tmp_path, flags, program):
    write(tmp_path, {"flags": "--time times.csv"})
    call = Call(("nvcc",), ("-c", "kernel.cu", *flags.split()), tmp_path, is_nvcc=True)

    attempts, _ = Tuning(nvcc_passes=Path("passes")).attempts(call)

    assert attempts[0].command[0] == program
