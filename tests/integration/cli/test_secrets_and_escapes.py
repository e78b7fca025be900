"""Secrets stay out of all that is kept, and what is printed does nothing to a terminal or a shell."""

import contextlib
import os
import pty
import subprocess
import zipfile

import pytest

from support import fakes
from support.command import COMMAND
from support.projects import ONE_MODULE, commit, project, write

URL = "https://me:hunter2@example.invalid/demo"
TALKATIVE = f"""
print("token:", os.environ["CI_TOKEN"], os.environ["GIVEN_KEY"], os.environ["PIP_EXTRA_INDEX_URL"], flush=True)
os.system("git remote -v; git config --list")
{ONE_MODULE}
"""


def contents(*folders):
    for path in (path for folder in folders for path in folder.rglob("*") if path.is_file()):
        yield path, path.read_bytes()
        if path.suffix == ".whl":
            with zipfile.ZipFile(path) as wheel:
                yield from ((path / name, wheel.read(name)) for name in wheel.namelist())


def test_no_secret_is_in_a_log_a_wheel_a_lock_or_the_output(env, tmp_path):
    commit(project(tmp_path / "demo", TALKATIVE))
    config = f'[tool.extinstall.packages.demo]\nsource = "git+{URL}"\nenv = {{ GIVEN_KEY = "hunter3" }}\n'
    write(tmp_path, {"gitconfig": f'[url "{tmp_path}/demo"]\ninsteadOf = {URL}\n', "app/pyproject.toml": config})
    variables = {"CI_TOKEN": "hunter4", "PIP_EXTRA_INDEX_URL": "https://hunter5@example.invalid/"}
    variables.update(GIT_CONFIG_GLOBAL=tmp_path / "gitconfig", EXTINSTALL_CACHE_DIR=tmp_path / "cache")
    options = {"env": variables, "cwd": tmp_path / "app"}

    runs = [
        env.extinstall("sync", "-v", **options).expect(0),
        env.extinstall("build", f"git+{URL}", "--env=GIVEN_KEY=hunter3", "-o", tmp_path / "out", **options).expect(0),
        env.extinstall(f"git+{URL}@absent", **options).expect(4),
    ]

    assert "token: **** ****" in runs[0].stderr
    assert "hunter" not in "".join(run.stdout + run.stderr for run in runs)
    (tmp_path / "app/pyproject.toml").unlink()
    kept = dict(contents(env.site, *(tmp_path / name for name in ("app", "cache", "out"))))
    assert {".log", ".lock", ".whl", ".json"} <= {path.suffix for path in kept}
    assert [path for path, data in kept.items() if b"hunter" in data and "hooks" not in path.parts] == []


@pytest.mark.parametrize("command", ["explain", "plan"])
def test_markup_and_escape_codes_reach_a_terminal_as_text(env, tmp_path, command):
    text = "[blink]a[/wrong] :smile: \x1b]0;title\x07\x1b[2J\x9b2J\u202e"
    write(tmp_path, {"log": f"{text} No space left on device\n"})
    arguments = [tmp_path / "log"] if command == "explain" else [f"./{text}", "--python", env.folder]
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*COMMAND, command, *arguments], stdout=theirs, stderr=theirs, env={**os.environ, "TERM": "xterm"}
    ):
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):  # Its end is an error.
            while block := terminal.read(4096):
                shown += block

    assert "[blink]a[/wrong] :smile:" in shown.decode()
    assert not any(code in shown.decode() for code in ("\x1b]", "\x07", "\x1b[2J", "\x9b", "\u202e"))


def test_a_shell_reads_back_what_env_prints(env, tmp_path):
    fakes.vendor_torch(env.site, "2.8.0", None)
    write(env.folder, {"bin/ninja": ""}).joinpath("bin/ninja").chmod(0o755)
    odd = "/a b'c\"$(touch ran)`touch ran`\n\u00e9"

    printed = env.extinstall("env", env={"PATH": f"{os.environ['PATH']}:{odd}"}, as_json=False).stdout

    assert subprocess.check_output(["sh", "-c", f'{printed}printf %s "$PATH"'], cwd=tmp_path, text=True).endswith(odd)
    assert not (tmp_path / "ran").exists()
