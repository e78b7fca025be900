"""How the paths in a build's trace become inputs."""

import os
from dataclasses import replace

import pytest

from extinstall.build.compile.portable import LINKS
from extinstall.build.observe.paths import PathSorter
from extinstall.build.observe.trace import Record, Trace
from extinstall.model.inputs import SOURCE_FOLDER, Input
from support.planning import facts, plan, source
from support.projects import write


@pytest.fixture
def tree(tmp_path):
    """The private copy of a source. The user's own headers are in tmp_path/far."""
    write(tmp_path, {"far/deep/a.h": "", "far/b.h": "", "scratch/work/source/own/c.h": ""})
    (tmp_path / "scratch/work" / LINKS).mkdir()
    (tmp_path / "scratch/work" / LINKS / "far").symlink_to(tmp_path / "far")
    return tmp_path / "scratch/work/source"


def inputs_of(tree, paths):
    made = plan(source(), facts())
    made = replace(made, source=replace(made.source, work=tree.parent, root=tree, tree=tree))
    return PathSorter(made, Trace([Record("read", "cc1plus", f"{tree}/{path}") for path in paths], True, 0)).inputs()


@pytest.mark.parametrize(
    ("links", "path", "found"),
    [
        ({}, "own/../own/c.h", None),
        ({"near": "own"}, "near/c.h", None),
        ({"loop": "loop/inner"}, "loop/a.h", None),
        ({"one": "two", "two": "./one"}, "one", None),
        ({}, "../../../far/b.h", "far/b.h"),
        ({"out": "../../../far/deep"}, "out/a.h", "far/deep/a.h"),
        ({"out": "../../../far/deep"}, "out/../b.h", "far/b.h"),
        ({"first": "own/second", "own/second": "../../../../far/b.h"}, "first", "far/b.h"),
    ],
)
def test_a_path_in_the_source_is_an_input_only_if_it_leads_out(tree, tmp_path, links, path, found):
    for name, target in links.items():
        (tree / name).symlink_to(target)

    assert inputs_of(tree, [path]) == ({Input("file", str(tmp_path / found)), SOURCE_FOLDER} if found else set())


def test_a_header_that_many_modules_reach_through_the_object_caches_links_is_looked_at_once(
    tree, tmp_path, monkeypatch
):
    asked, lstat = [], os.lstat
    monkeypatch.setattr(os, "lstat", lambda path: asked.append(path) or lstat(path))

    def calls_for(modules):
        asked.clear()
        paths = [f"build/module{number}/../../../{LINKS}/far/b.h" for number in range(modules)]
        assert inputs_of(tree, paths) == {Input("file", str(tmp_path / "far/b.h"))}
        return len(asked)

    assert calls_for(50) == calls_for(1)
