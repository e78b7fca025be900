"""Colour: on a terminal, and only there."""

import os
import pty
import subprocess

import pytest

from support.command import COMMAND, extinstall


def on_terminal(**variables):
    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm-256color", **variables}
    subprocess.run([*COMMAND, "recipes", "absent"], stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as stream:
        return stream.read(4096).decode()


@pytest.mark.parametrize(
    ("variables", "styled"),
    [({"NO_COLOR": ""}, True), ({"NO_COLOR": "1"}, False), ({"NO_COLOR": "", "TERM": "dumb"}, False)],
)
def test_a_terminal(variables, styled):
    shown = on_terminal(**variables)

    assert "error [" in shown and ("\x1b" in shown) == styled


def test_a_pipe_is_plain():
    shown = extinstall("recipes", "absent", env={"FORCE_COLOR": "1"}, as_json=False).stderr

    assert shown.startswith("error [") and "\x1b" not in shown
