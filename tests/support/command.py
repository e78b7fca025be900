"""Run extinstall as a user does."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

from support.schema import faults_in

COMMAND = [sys.executable, "-m", "extinstall"]


@dataclass
class Run:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def plan(self):
        return self.json["plans"][0]

    @property
    def checks(self):
        return self.json["packages"][0]["checks"]

    @property
    def cause(self):
        return self.json["findings"][0]

    @property
    def codes(self):
        return [finding["code"] for finding in self.json["findings"]]

    def expect(self, code, cause=None):
        assert self.code == code, self.stderr
        assert faults_in(self.json) == []
        assert self.json["ok"] == (code == 0)
        if cause:
            assert self.cause["code"] == cause, self.stderr
            assert self.cause["message"] and self.cause["fix"]
        return self


def extinstall(*arguments, env=None, cwd=None, as_json=True):
    words = [*COMMAND, *map(str, arguments), *(["--json"] if as_json else [])]
    merged = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
    done = subprocess.run(words, env=merged, cwd=cwd, capture_output=True, text=True, timeout=1500)
    assert "internal-error" not in done.stderr, done.stderr
    return Run(done.returncode, done.stdout, done.stderr)
