"""The job pool and its launcher, with a shell script for a compiler."""

import subprocess
import sys
import threading

import pytest

from extinstall.build.compile.attempts import Tuning
from extinstall.build.compile.call import Call
from extinstall.build.compile.pool import Pool
from extinstall.build.compile.porter import Porter
from extinstall.build.compile.slots import Slots
from extinstall.build.compile.times import CompileTimes, Timing
from extinstall.build.compile.trim.trimmer import Trimmer
from extinstall.environment.scripts import SCRIPTS
from support.projects import write


@pytest.fixture
def build(tmp_path):
    """Runs `script` as the compiler of each list of arguments, all at once."""

    def run(script, *calls, jobs=2, name="c++", stop=False, recorded=None):
        write(tmp_path, {"compiler": script, "build.ninja": "", "a.cpp": ""})
        socket = tmp_path / ("deep" * 30) / "pool"
        socket.parent.mkdir(exist_ok=True)
        pool = Pool(jobs, Tuning(gencode=["-gencode=ours"]), CompileTimes(tmp_path, recorded), Porter(), stop)
        launcher = [sys.executable, "-S", SCRIPTS / "launcher.py", socket, name, "sh", "compiler", "--"]
        with pool.serving(socket):
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            children = [subprocess.Popen([*launcher, *call.split()], cwd=tmp_path, **pipes) for call in calls]
            return pool, [(*child.communicate(), child.returncode) for child in children]

    return run


def test_no_more_compilers_run_than_there_are_slots(build, tmp_path):
    build("echo 1 >> trace; sleep 0.2; echo -1 >> trace", *["-c a.cpp"] * 6)

    steps = [int(line) for line in (tmp_path / "trace").read_text().split()]
    assert len(steps) == 12
    assert max(sum(steps[:end]) for end in range(13)) == 2


def test_work_on_a_begun_file_goes_first_and_then_the_longest_waiting_file():
    slots, order = Slots(1), []

    def work(weight):
        with slots.taken(weight, is_begun=weight == 2):
            order.append(weight)

    threads = [threading.Thread(target=work, args=(weight,)) for weight in (1, 9, 2, 5)]
    with slots.taken(0):
        for thread in threads:
            thread.start()
        while len(slots._waiting) < 4:
            pass
    for thread in threads:
        thread.join()

    assert order == [2, 9, 5, 1]


def test_a_recorded_time_counts_for_more_than_the_size_of_a_file(build, tmp_path, monkeypatch):
    write(tmp_path, {"long.cpp": "", "large.cpp": " " * 100_000})
    weights, taken = [], Slots.taken
    monkeypatch.setattr(Slots, "taken", lambda slots, weight, _: weights.append(weight) or taken(slots, weight))

    pool, _ = build(
        "", "-c long.cpp", "-c large.cpp", recorded={"long.cpp": Timing(90, 24), "large.cpp": Timing(2, 34)}
    )

    assert sorted(weights) == pytest.approx([2, 90])
    assert pool.times.measured().keys() == {"long.cpp", "large.cpp"}


def test_archs_are_added_only_where_a_compile_has_none(build):
    _, results = build('echo "$@"', "x.cu -c -I/research", "x.cu -c -arch=sm_80", "-V", name="nvcc")

    assert ["-gencode=ours" in out for out, _, _ in results] == [True, False, False]


def test_of_the_cuda_compilers_that_cmake_may_choose_only_the_planned_one_is_pooled(build):
    _, results = build('echo "$@"', "sh compiler x.cu -c", "echo x.cu -c", name="cmake-nvcc")

    assert [out for out, _, _ in results] == ["x.cu -c -gencode=ours\n", "x.cu -c\n"]


def test_only_pythons_own_debug_flag_is_dropped(build):
    _, results = build('echo "$@"', "-g -O3 -c a.cpp", "-g -c a.cpp -g")

    assert [out for out, _, _ in results] == ["-O3 -c a.cpp\n", "-c a.cpp -g\n"]


def test_a_file_that_fails_our_way_is_compiled_as_upstream_does(build):
    pool, [(_, said, code)] = build(
        '[ "$1" = -g ] || { echo "error: ours, out of memory" >&2; exit 1; }', "-g -c a.cpp"
    )

    assert (code, pool.tally.fell_back) == (0, ["a.cpp"])
    assert "error: ours" not in said


def test_a_fault_in_a_speed_up_does_not_fail_the_build(tmp_path):
    broken = Trimmer(tmp_path, tmp_path / "copies")
    broken.flags = lambda unit: 1 / 0
    pool, orders = Pool(1, Tuning(trimmer=broken), CompileTimes(tmp_path), Porter()), []
    call = Call(("c++",), ("-I.", "-c", "a.cpp"), tmp_path, False)

    last = pool.compile(call, lambda order: orders.append(order["run"]) or {"code": 0, "said": ""})

    assert (last["exit"], orders) == (0, [["c++", *call.arguments]])
    assert "a.cpp (ZeroDivisionError" in pool.tally.fell_back[0]


def test_a_real_error_is_upstreams_own_and_stops_the_waiting_files(build):
    _, results = build('echo "error: $1" >&2; exit 3', *["-c a.cpp"] * 3, jobs=1, stop=True)

    assert sorted(code for _, _, code in results) == [1, 1, 3]
    assert sum("error: -c" in said for _, said, _ in results) == 1


@pytest.mark.parametrize("death", ["kill -9 $$", "echo 'c++: fatal error: Killed signal terminated' >&2; exit 1"])
def test_a_compiler_killed_for_memory_runs_again_among_fewer(build, death):
    only_alone = f"mkdir busy 2>/dev/null || {{ {death}; }}; sleep 0.5; rmdir busy"

    pool, results = build(only_alone, *["-c a.cpp"] * 3, jobs=4)

    assert [code for _, _, code in results] == [0, 0, 0]
    assert pool.tally.starved and pool.slots.limit < 4


def test_one_that_is_killed_even_alone_fails(build):
    pool, [(_, said, code)] = build("kill -9 $$", "-c a.cpp", jobs=4)

    assert (code, pool.slots.limit) == (1, 1) and said.endswith("Killed\n")
