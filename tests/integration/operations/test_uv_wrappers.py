"""Real uv builds what `add` declared. A tiny package stands in for torch, and the module records its version."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.command import extinstall
from support.environments import shared, snapshot
from support.projects import commit, project, pure_wheel, write

APP = f"""\
[project]
name = "app"
version = "1"
requires-python = ">={sys.version_info.major}.{sys.version_info.minor}"
dependencies = ["torch==2.1"]

[tool.uv]
find-links = ["../links"]
no-index = true
"""
BUILT_FOR_TORCH = """
import torch
minor = torch.__version__.split(".")[1]
modules.append(Extension("demo.one", ["one.c"], define_macros=[("MINOR", minor)]))
"""


@pytest.fixture(scope="module")
def build_tools(tmp_path_factory):
    folder = tmp_path_factory.mktemp("build-tools")
    subprocess.run([sys.executable, "-m", "pip", "-q", "download", "-d", folder, "setuptools", "ninja"], check=True)
    return folder


@pytest.fixture
def uv(build_tools, tmp_path, monkeypatch):
    """Runs uv in a project that has the source of `demo` in its folder `kernels`."""
    shutil.copytree(build_tools, tmp_path / "links")
    for version in ("2.1", "2.2"):
        files = {
            "torch/__init__.py": "from torch.version import __version__\nfrom torch import version, _C, cuda\n",
            "torch/version.py": f"__version__ = {version!r}\ncuda = hip = None\ngit_version = {version!r}\n",
            "torch/_C.py": "_GLIBCXX_USE_CXX11_ABI = True\n",
            "torch/cuda.py": "def is_available(): return False\n",
        }
        pure_wheel(tmp_path / "links", "torch", version, ["setuptools"], files)
    pure_wheel(tmp_path / "links", "helper", "1")
    project(tmp_path / "app/kernels", BUILT_FOR_TORCH, answer="MINOR")
    monkeypatch.chdir(write(tmp_path / "app", {"pyproject.toml": APP}))
    programs = [shared("uv", sys.executable).parents[2] / "bin", Path(sys.executable).parent]
    monkeypatch.setenv("PATH", os.pathsep.join([*map(str, programs), os.environ["PATH"]]))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv-cache"))
    monkeypatch.setenv("UV_PYTHON", sys.executable)

    def run(*words, code=0):
        done = subprocess.run(["uv", *words], capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    return run


def answer():
    return int(subprocess.check_output([".venv/bin/python", "-c", "import demo.one as m; print(m.answer)"]))


def edit(file, old, new):
    Path(file).write_text(Path(file).read_text().replace(old, new))


def test_a_fresh_clone_needs_only_uv_sync_and_follows_a_change_of_torch(uv, monkeypatch):
    assert extinstall("add", "./kernels").expect(0).json["changed"]
    assert "demo" not in uv("sync")
    shutil.copytree(".", "../clone", ignore=shutil.ignore_patterns(".venv"))
    shutil.rmtree("kernels")
    monkeypatch.chdir("../clone")

    uv("sync", "--locked")
    assert answer() == 1 and "demo" not in uv("sync")
    uv("add", "torch==2.2")

    assert answer() == 2
    extinstall("sync", "--check").expect(0)


@pytest.mark.slow
def test_an_edited_source_is_built_again_and_a_new_dependency_needs_a_sync(uv):
    extinstall("add", "./kernels").expect(0)
    edit("kernels/one.c", "MINOR", "7")
    uv("sync")
    assert answer() == 7

    edit("kernels/setup.py", "version='1.0'", "version='2.0+cpu', install_requires=['helper']")
    assert "dependencies that its wrapper lacks" in uv("sync", code=1)
    extinstall("sync").expect(0)

    assert "helper" in Path("uv.lock").read_text() and "demo" not in uv("sync", "--locked")
    assert not extinstall("sync", "--locked").expect(0).json["changed"]

    edit("pyproject.toml", 'packages.demo]\nsource = "./kernels"', "packages]")
    extinstall("sync", "--check").expect(1, "lock-outdated")
    extinstall("sync").expect(0)
    assert "- demo" in uv("sync", "--locked") and not list(Path(".extinstall/packages").iterdir())


@pytest.mark.slow
def test_a_header_beside_the_source_folder_is_watched(uv):
    write(Path(), {"common/a.h": "#define A 10\n", "more/b.h": "#define B 3\n"})
    edit("kernels/one.c", "MINOR", "A")
    edit("kernels/one.c", "extern", '#include "../common/a.h"\nextern')
    extinstall("add", "./kernels").expect(0)

    write(Path(), {"common/a.h": '#include "../more/b.h"\n#define A 20 + B\n'})
    uv("sync")
    assert answer() == 23

    extinstall("sync").expect(0)
    write(Path(), {"more/b.h": "#define B 4\n"})
    uv("sync")
    assert answer() == 24


@pytest.mark.slow
def test_a_project_inside_its_packages_source_is_not_built_on_every_sync(uv, monkeypatch):
    monkeypatch.chdir(write(Path("kernels/demos"), {"pyproject.toml": APP.replace("../", "../../../")}))
    extinstall("add", "..").expect(0)
    assert "Built" not in uv("sync")

    write(Path("../demo"), {"__init__.py": "edited = True\n"})

    assert "Built demo" in uv("sync")


@pytest.mark.slow
def test_a_package_in_an_extra_is_installed_and_a_lost_source_line_is_noticed(uv):
    edit("pyproject.toml", "\n\n[tool.uv]", '\noptional-dependencies = {ops = ["demo>=2"]}\n\n[tool.uv]')
    run = extinstall("add", "./kernels", env={"UV_PROJECT": "../links"}).expect(0)
    assert answer() == 1 and "depends on demo>=2, and demo 1.0 was built" in run.stderr

    edit("pyproject.toml", "demo = { path", "# { path")
    extinstall("sync", "--check").expect(1, "lock-outdated")
    extinstall("sync", "--locked").expect(3, "lock-outdated")
    extinstall("sync").expect(0)

    assert "demo" not in uv("sync", "--locked", "--extra", "ops")


@pytest.mark.slow
@pytest.mark.parametrize("is_fresh_clone", [False, True])
def test_deleted_wrappers_are_noticed_and_written_again(uv, is_fresh_clone):
    extinstall("add", "./kernels").expect(0)
    shutil.rmtree(".extinstall")
    extinstall("sync", "--check").expect(1, "lock-outdated")
    extinstall("sync", "--locked").expect(3, "lock-outdated")
    if is_fresh_clone:
        shutil.rmtree(".venv")

    extinstall("sync").expect(0)

    assert answer() == 1 and "demo" not in uv("sync", "--locked")


@pytest.mark.slow
def test_upgrade_package_moves_one_pin_and_its_wrapper(uv, tmp_path):
    repositories = {name: tmp_path / name for name in ("demo", "other")}

    def release(version):
        for name, folder in repositories.items():
            body = f'modules.append(Extension("{name}.one", ["one.c"]))'
            commit(project(folder, body, name=name, version=version, answer=version))

    release("1")
    extinstall("add", *(f"git+{folder.as_uri()}" for folder in repositories.values())).expect(0)
    release("2")

    assert extinstall("sync", "--upgrade-package", "demo").expect(0).json["lock_changed"]

    assert answer() == 2 and "demo" not in uv("sync", "--locked")
    assert "other==1" in uv("tree", "--frozen").replace(" v", "==")


@pytest.mark.slow
def test_a_conflict_in_uvs_lock_changes_nothing(uv):
    edit("pyproject.toml", "no-index", 'constraint-dependencies = ["helper>1"]\nno-index')
    edit("kernels/setup.py", "version=", "install_requires=['helper'], version=")
    uv("sync")
    before = snapshot(Path())

    extinstall("add", "./kernels").expect(3, "dependency-conflict")

    assert snapshot(Path()) == before


@pytest.mark.slow
def test_torch_is_not_changed_and_one_from_an_extra_is_kept(uv):
    uv("sync")
    uv("pip", "install", "--python", ".venv", "torch==2.2")
    extinstall("add", "./kernels").expect(3, "torch-mismatch")

    edit(
        "pyproject.toml",
        'dependencies = ["torch==2.1"]',
        'optional-dependencies = {a = ["torch==2.1"], b = ["torch==2.2"]}',
    )
    edit("pyproject.toml", "no-index", 'conflicts = [[{extra = "a"}, {extra = "b"}]]\nno-index')
    uv("sync", "--extra", "a")
    extinstall("add", "./kernels").expect(0)

    assert answer() == 1 and "demo" not in uv("sync", "--extra", "a")
    uv("sync", "--extra", "b")
    assert answer() == 2


@pytest.mark.slow
def test_one_extension_needs_another_in_a_member_of_a_workspace(uv, monkeypatch):
    write(Path(), {"member/pyproject.toml": '[project]\nname = "member"\nversion = "1"\ndependencies = ["torch"]\n'})
    edit("pyproject.toml", "no-index", 'workspace = {members = ["member"]}\nno-index')
    body, needs = (
        'modules.append(Extension("top.one", ["one.c"]))',
        "install_requires=['demo'], extras_require={'more': ['helper']}",
    )
    project(Path("top"), body, name="top", arguments=needs, files={"top/__init__.py": "import demo.one"})
    monkeypatch.chdir("member")
    extinstall("add", "../top[more]", "../kernels").expect(0)
    shutil.rmtree("../.venv")

    assert "helper" in uv("sync", "--locked", "--no-cache")

    assert len(extinstall("verify").expect(0).json["packages"]) == 2
