import subprocess
import sys

from extinstall._target import SCRIPTS


def launch(slots, jobs, gencode, *command):
    launcher = [sys.executable, SCRIPTS / "launcher.py", slots, str(jobs), gencode]
    return subprocess.Popen([*launcher, *command], stdout=subprocess.PIPE, text=True)


def test_no_more_compilers_run_than_there_are_slots(tmp_path):
    trace = tmp_path / "trace"
    script = f"echo 1 >> {trace}; sleep 0.2; echo -1 >> {trace}"

    for child in [launch(tmp_path, 2, "", "sh", "-c", script) for _ in range(6)]:
        child.communicate()

    steps = [int(line) for line in trace.read_text().split()]
    assert len(steps) == 12
    assert max(sum(steps[:end]) for end in range(13)) <= 2


def test_archs_are_added_only_where_a_compile_has_none(tmp_path):
    def said(*arguments):
        return launch(tmp_path, 1, "-gencode=ours", "echo", *arguments).communicate()[0].split()

    assert said("x.cu", "-c", "-I/research")[-1] == "-gencode=ours"
    assert "-gencode=ours" not in said("x.cu", "-c", "-arch=sm_80")
    assert "-gencode=ours" not in said("-V")
