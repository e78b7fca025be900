"""Recorded compile times: their file in the cache, the order that they give, and the time left."""

import pytest

from extinstall._util import eviction
from extinstall.build.compile import times as module
from extinstall.build.compile.times import CompileTimes, Timing, Turn, read_times, record_times
from extinstall.cli.progress import ProgressDisplay
from support.projects import write

RECORDED = {"long.cu": Timing(100, 10), "a.cu": Timing(10, 10), "b.cu": Timing(10, 10), "c.cu": Timing(40, 10)}


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setenv("EXTINSTALL_CACHE_DIR", str(tmp_path / "cache"))
    return write(tmp_path / "tree", dict.fromkeys(RECORDED, ""))


@pytest.fixture(autouse=True)
def _stopped_clock(monkeypatch):
    monkeypatch.setattr(module.time, "monotonic", lambda: 1000.0)


def test_a_build_adds_to_the_record_and_drops_what_is_not_the_projects(tree):
    record_times("demo", tree, RECORDED)
    (tree / "b.cu").unlink()
    write(tree.parent, {"probe.cu": ""})

    record_times("demo", tree, {"a.cu": Timing(7, 10), "../probe.cu": Timing(1, 1)})

    assert read_times("demo") == {"long.cu": (100, 10), "a.cu": (7, 10), "c.cu": (40, 10)}
    assert read_times("other") == {}


@pytest.mark.parametrize(
    "damage",
    [b"", b'{"a.cu": [1', b"\xff", b"[]", b'{"a.cu": 1}', b'{"a.cu": [1]}', b'{"a.cu": [NaN, 1], "b.cu": [1, 0]}'],
)
def test_a_damaged_record_is_as_none_and_is_replaced(tree, damage):
    record_times("demo", tree, RECORDED)
    [entry] = eviction.entries()
    entry.path.write_bytes(damage)

    assert read_times("demo") == {}
    record_times("demo", tree, RECORDED)
    assert read_times("demo") == RECORDED


def test_a_cache_that_cannot_be_written_costs_nothing(tree):
    write(tree.parent, {"cache": "a file"})

    record_times("demo", tree, RECORDED)

    assert read_times("demo") == {}


def test_a_record_is_pruned_even_while_a_build_runs(tree):
    record_times("demo", tree, RECORDED)

    with eviction.sharing_cache():
        assert [entry.part for entry in eviction.prune(0).removed] == ["times"]


def test_guesses_and_records_are_on_one_scale(tree):
    times = CompileTimes(tree, RECORDED)

    assert times.add(tree / "build/../long.cu", 10).expected == 100
    assert times.add(tree / "long.cu", 30).expected == 300  # With more archs, say.
    assert times.add(tree / "new.cu", 5).expected == 20  # The others took 160 s, for guesses of 40.


@pytest.mark.parametrize(("slots", "seconds"), [(1, 130), (2, 70), (16, 70)])
def test_the_time_left_is_that_of_the_work_left_over_the_slots(tree, slots, seconds):
    times = CompileTimes(tree, RECORDED)
    long, *_ = [times.add(tree / name, 10) for name in RECORDED]
    long.turns = [Turn(970)]

    assert times.seconds_left(list(RECORDED), 4, slots) == seconds


def test_the_time_that_a_file_has_left_is_shared_among_the_slots_of_its_passes(tree):
    times = CompileTimes(tree, RECORDED)
    long = times.add(tree / "long.cu", 10)
    long.turns = [Turn(900, 925), Turn(990), Turn(995)]

    assert times.seconds_left(["long.cu"], 1, 16) == (100 - 25 - 10 - 5) / 2


def test_files_that_have_not_reached_the_pool_count_at_the_pace_of_this_build(tree):
    times = CompileTimes(tree, RECORDED)
    assert times.seconds_left(list(RECORDED), 4, 1) == 160

    long, hit = times.add(tree / "long.cu", 10), times.add(tree / "a.cu", 10)
    long.seconds, long.has_ended, hit.has_ended = 200, True, True

    assert times.seconds_left(list(RECORDED), 2, 1) == 100
    assert times.measured() == {"long.cu": (200, 10)}


def test_a_first_build_has_an_estimate_once_a_file_is_compiled(tree):
    times = CompileTimes(tree)
    first, _ = times.add(tree / "long.cu", 30), times.add(tree / "a.cu", 10)
    assert times.seconds_left(["long.cu", "a.cu"], 2, 1) is None

    first.seconds, first.has_ended = 60, True

    assert times.seconds_left(["long.cu", "a.cu"], 1, 1) == 20


def test_the_estimate_is_shown():
    lines = []
    display = ProgressDisplay(None, lines.append)

    for event in ((0, 3, None), (1, 3, 600), (2, 3, 20), (3, 3, 0.7)):
        display.compile(*event)

    assert [line.partition("compiled")[2] for line in lines] == ["", ", about 10 min left", ", about 20 s left", ""]
