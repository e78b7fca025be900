"""A project's own recipe: its variables, its secrets, and when its upstream wheel stands in for a build."""

import subprocess

import pytest

from support import fakes
from support.command import extinstall
from support.projects import ONE_MODULE, c_module, project, pure_wheel, sdist, write

CORE = '[features.core]\nmodules = ["demo.one"]\ndefault = true\n'
FOLDER = '[source]\nfolder = "../../demo"\n'
INDEX = '[source]\nindex = "demo"\nwheel = "file:///nowhere/demo-{version}-py3-none-any.whl"\n'


@pytest.fixture
def target(env, tmp_path, monkeypatch):
    """Commands run in a project, beside the sdist of demo."""
    fakes.vendor_torch(env.site, "2.9.0+cu137", "13.7")
    write(env.site, {"torch/lib/libc10.so": "14SourceLocationENSt7__cxx11"})
    source = project(tmp_path / "demo", f'os.environ.get("DEMO_FAST")\n{ONE_MODULE}')
    sdist(source, tmp_path / "links" / "demo-1.0.tar.gz")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "links"))
    monkeypatch.chdir(write(tmp_path, {"pyproject.toml": ""}))
    return env


@pytest.fixture
def recipe(tmp_path):
    def put(text):
        write(tmp_path, {".extinstall/recipes/demo.toml": f"format = 1\n{text}"})

    return put


def test_a_recipes_own_variables_need_not_be_named_in_setup_py(target, recipe):
    recipe('env = { CFLAGS = "-O3" }\nunset = ["LDFLAGS"]\n' + FOLDER + CORE)

    assert target.extinstall("plan", "demo").expect(0).plan["features"] == ["core"]


def test_upstreams_wheel_does_not_stand_in_for_a_build_with_settings(target, recipe):
    recipe(INDEX + CORE)

    def wheel(*options, **shell):
        return target.extinstall("plan", "demo", *options, env=shell).expect(0).plan["upstream_wheel"]

    assert wheel(CFLAGS="-O2")  # Every conda shell has some.
    assert wheel(DEMO_FAST="1") is None
    assert wheel("--cuda-home", "/opt/cuda") is None


def test_upstreams_wheel_in_a_local_folder_needs_no_network(target, recipe, tmp_path):
    recipe(INDEX.replace("/nowhere", str(tmp_path / "shelf")) + CORE)
    pure_wheel(tmp_path / "shelf", "demo", "1.0")

    assert "Using upstream's" in target.extinstall("fetch", "demo", "--offline").expect(0).stderr


def test_a_recipes_secrets_are_not_shown(target, recipe):
    source = FOLDER + 'git = "https://me:swordfish@example.invalid/demo.git"\n'
    recipe('env = { DEMO_TOKEN = "swordfish" }\n' + source + CORE + 'env = { DEMO_FAST = "1" }\n')

    for run in (extinstall("recipes", "demo"), target.extinstall("plan", "demo", env={"DEMO_TOKEN": "another"})):
        assert "swordfish" not in run.expect(0).stdout + run.stderr


def test_a_features_owner_may_be_spelled_as_its_target_may(target, tmp_path):
    project(tmp_path / "ops", name="my_ops")

    run = target.extinstall("plan", "My_Ops @ ./ops", "./demo", "--feature", "My_Ops:cpp-ext").expect(0)

    assert [plan["features"] for plan in run.json["plans"]] == [["cpp-ext"], ["auto"]]
    target.extinstall("plan", "./ops", "--feature", "My_Ops:cpp-ext").expect(0)


def test_upstreams_wheel_with_a_local_version_and_more_modules_can_be_repaired(target, recipe, tmp_path):
    recipe(INDEX.replace("/nowhere", str(tmp_path / "shelf")).replace("{version}", "{version}%2Bpt29") + CORE)
    include = target.value("sysconfig", "sysconfig.get_path('include')")
    files = {"demo/__init__.py": ""}
    for name in ("one", "two"):
        command = ["cc", "-shared", "-fPIC", f"-I{include}", "-xc", "-", "-o", tmp_path / "built.so"]
        subprocess.run(command, input=c_module(name), text=True, check=True)
        files[f"demo/{name}.so"] = (tmp_path / "built.so").read_bytes()
    pure_wheel(tmp_path / "shelf", "demo", "1.0+pt29", files=files)
    assert target.extinstall("demo").expect(0).json["packages"][0]["version"] == "1.0+pt29"

    target.extinstall("plan", "demo").expect(0)
    (target.site / "demo" / "one.so").write_text("damaged")
    assert target.extinstall("repair", "--no-binary").expect(0).json["packages"][0]["version"] == "1.0"
