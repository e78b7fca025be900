"""The Python API."""

import logging
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from extinstall import api
from support.projects import TWO_FLAGS, project


def test_plan_install_and_verify(env, tmp_path, monkeypatch, caplog, capfd):
    project(tmp_path / "sample", f'assert os.environ["MODE"] == "fast"\n{TWO_FLAGS}', answer=7)
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "extinstall")
    target = Path("sample")  # A Path is a folder, even where a recipe has its name.
    options = {"python": env.folder, "build_options": ["--cpp_ext"], "env": {"MODE": "fast"}}
    before = env.snapshot()

    (plan,) = api.plan(target, **options).plans
    assert (plan.name, plan.python, plan.via, plan.torch) == ("demo", str(env.python), "config-settings", None)
    assert env.snapshot() == before

    with ThreadPoolExecutor() as pool:
        done = pool.submit(api.install, target, **options).result()
    assert done and done.changed and done.plans == [plan]
    assert (done.packages[0].checks["import"], list(done.packages[0].modules)) == ("passed", ["demo.one"])
    assert env.value("demo.one", "demo.one.answer") == "7"
    assert not api.install(target, **options).changed
    assert api.verify("demo", python=env.folder)
    assert "1 of 1 files compiled" in caplog.messages and capfd.readouterr() == ("", "")

    next(env.site.glob("demo/one*.so")).unlink()
    broken = api.verify("demo", python=env.folder)
    assert not broken and not broken.packages[0].ok and broken.findings[0].severity == "error"


def test_a_refusal_is_raised_with_its_exit_code_and_changes_nothing(env, tmp_path):
    before = env.snapshot()

    with pytest.raises(api.Error, match=r"^\[python-only\]") as caught:
        api.install(project(tmp_path / "demo", TWO_FLAGS), python=env.folder)

    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.exit_code, error.findings[0].code) == (5, "python-only")
    assert any(line.startswith("log: ") for finding in error.findings for line in finding.evidence)
    assert env.snapshot() == before


def test_credentials_stay_out_of_errors(env):
    with pytest.raises(api.Error) as caught:
        api.plan("https://user:hunter2@example.invalid/demo.tar.gz", python=env.folder, offline=True)

    assert caught.value.exit_code == 4 and "hunter2" not in repr(caught.value)


@pytest.mark.parametrize(
    "options",
    [
        {"features": "cuda-ext"},
        {"features": ["cuda-exx"]},
        {"build_options": [1]},
        {"env": {"A=B": "1"}},
        {"env": {"A": 1}},
        {"arch": "fast"},
        {"python": "/nowhere"},
    ],
)
def test_bad_arguments_are_usage_errors(options):
    with pytest.raises(api.Error) as caught:
        api.install("sample", **options)

    assert caught.value.exit_code == 2 and caught.value.findings[0].fix


def test_the_default_target_is_this_python(monkeypatch, caplog):
    monkeypatch.setenv("VIRTUAL_ENV", "/nowhere")
    caplog.set_level(logging.INFO, "extinstall")

    assert not api.verify("absent")
    assert caplog.messages[0].startswith(f"Target: {sys.executable} ")


@pytest.mark.parametrize("form", [str, str.encode, lambda text: text.encode("utf-16")])
def test_explain(form):
    (cause,) = api.explain(form("ImportError: x.so: undefined symbol: __cudaPopCallConfiguration\n"))

    assert cause.code == "cuda-runtime-mismatch" and cause.fix
    assert api.explain(form("all is well")) == []


def test_it_is_loaded_only_when_used():
    code = "import sys, extinstall.cli.main; assert 'extinstall.api' not in sys.modules; print(extinstall.api.__all__)"

    assert "'install'" in subprocess.check_output([sys.executable, "-c", code], text=True)
