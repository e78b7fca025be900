"""Recipes, the wheel key and upstream's wheels, where one meets another."""

import json
import subprocess

import pytest

from extinstall._util.storage import scratch
from extinstall.cli.arguments import parse
from extinstall.environment.model import probe_environment
from extinstall.model.request import Request
from extinstall.pipeline.old_pipeline import Pipeline
from extinstall.plan.key import wheel_key
from extinstall.reporting.reporter import Reporter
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


@pytest.fixture
def key(target, tmp_path):
    """The wheel key of demo, as things stand."""

    def compute():
        with scratch() as work:
            found = probe_environment(str(target.folder), work)
            return wheel_key(Pipeline(Request("demo"), work, Reporter(), found).plan)

    return compute


def put_kit(env, version, receipt=None):
    files = {"kit.dist-info/METADATA": f"Name: kit\nVersion: {version}\n"}
    write(env.site, {**files, **({"kit.dist-info/extinstall.json": json.dumps(receipt)} if receipt else {})})


@pytest.mark.parametrize("where", ["build-requires", "needs-installed", "setup_requires"])
def test_the_key_holds_the_version_of_whatever_the_build_requires(target, recipe, key, tmp_path, where):
    top, feature = (f'{name} = ["kit"]\n' * (where == name) for name in ("build-requires", "needs-installed"))
    recipe(top + FOLDER + CORE + feature)
    project(tmp_path / "demo", arguments="setup_requires=['kit']" * (where == "setup_requires"))
    put_kit(target, "1")
    before = key()

    put_kit(target, "2")

    assert key() != before


def test_the_key_tells_two_builds_of_one_version_of_a_requirement(target, recipe, key, tmp_path):
    recipe(FOLDER + CORE)
    project(tmp_path / "demo", f"import kit\n{ONE_MODULE}")
    empty = {name: {} for name in ("env", "inherited", "modules", "files")}
    empty.update({name: [] for name in ("features", "build_options", "expect", "archs")})
    keys = []
    for digest in ("a", "b", "a"):
        fixed = {"format": 1, "extinstall": "1", "stock": False, "python": "3", "via": "env"}
        put_kit(target, "1", {**empty, **fixed, "source": {"digest": digest}})
        keys.append(key())

    assert keys[0] == keys[2] != keys[1]


def test_the_key_holds_the_variables_that_a_switch_file_reads(recipe, key, tmp_path, monkeypatch):
    recipe('switch-files = ["ops/*.py"]\n' + FOLDER + CORE)
    write(tmp_path, {"demo/ops/op.py": 'import os\nos.environ.get("KIT_PATH")\nLANG = 1\n'})
    before = key()

    monkeypatch.setenv("LANG", "xx")
    assert key() == before
    monkeypatch.setenv("KIT_PATH", "/opt/kit")
    assert key() != before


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


def test_a_prefix_before_the_command_may_have_a_commands_name():
    arguments = parse(["--prefix", "build", "verify"])

    assert (arguments.command, arguments.prefix) == ("verify", "build")


def test_a_wheel_is_built_again_beside_another_build_of_its_requirement(env, tmp_path):
    body = 'import kit\nmodules.append(Extension("demo.one", ["one.c"], define_macros=[("KIT", kit.VALUE)]))'
    demo = project(tmp_path / "demo", body, answer="KIT")
    for value in ("1", "2"):
        files = {"kit/__init__.py": f"VALUE = {value!r}"}
        kit = project(tmp_path / "kit", ONE_MODULE.replace("demo", "kit"), name="kit", files=files)
        built = env.extinstall("build", demo, kit, "-o", tmp_path / value).expect(0)

        assert "Building demo" in built.stderr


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
