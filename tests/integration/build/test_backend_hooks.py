"""Projects with a build backend of their own, which is asked through the PEP 517 hooks."""

import pytest

from support import fakes
from support.projects import project, pure_wheel

PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["{}"]\n'


def with_backend(tmp_path, backend, path="tools", **options):
    files = {"pyproject.toml": PYPROJECT.format(path), "tools/backend.py": backend}
    return project(tmp_path / "demo", files=files, **options)


@pytest.fixture
def links(tmp_path, monkeypatch):
    """The folder that all requirements come from."""
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "links"))
    return tmp_path / "links"


def test_a_backend_needs_only_the_mandatory_hook(env, links, tmp_path):
    pure_wheel(links, "torun", "1")
    backend = "from setuptools.build_meta import build_wheel"

    env.extinstall(with_backend(tmp_path, backend, arguments="install_requires=['to' + 'run']")).expect(0)

    assert env.value("demo.one, torun", "demo.one.answer") == "42"


def test_what_a_backend_asks_for_is_there_for_the_build_alone(env, links, tmp_path):
    pure_wheel(links, "generator", "7")
    backend = """
from setuptools.build_meta import *

def get_requires_for_build_wheel(config_settings=None):
    return ["generator>=7", "absent; python_version < '3'"]
"""
    body = 'from generator import version as v\nmodules = [Extension("demo.one", ["one.c"], define_macros=[("V", v)])]'

    env.extinstall(with_backend(tmp_path, backend, body=body, answer="V")).expect(0)

    assert env.value("demo.one", "demo.one.answer") == "7" and not list(env.site.glob("generator*"))


def test_setup_requires_that_setup_py_computes(env, links, tmp_path):
    pure_wheel(links, "generator", "7")
    source = project(tmp_path / "demo", arguments="setup_requires=['gener' + 'ator']")

    assert "only the build needs: generator" in env.extinstall(source).expect(0).stderr


def test_a_backend_may_not_ask_for_another_torch(env, links, tmp_path):
    fakes.vendor_torch(env.site, "2.9.0", None)
    backend = "def get_requires_for_build_wheel(config_settings=None):\n    return ['torch<2']"

    env.extinstall(with_backend(tmp_path, backend)).expect(3, "source-version-mismatch")


def test_a_backend_that_does_not_import_is_named_with_its_cause(env, tmp_path):
    cause = env.extinstall(with_backend(tmp_path, "import absent_module")).expect(4).cause

    assert "absent_module" in " ".join([cause["message"], *cause["evidence"]])


def test_a_backend_path_outside_the_project_is_refused(env, tmp_path):
    env.extinstall(with_backend(tmp_path, "", path="../elsewhere")).expect(3, "bad-source")


def test_build_requirements_share_one_folder_as_under_pip(env, links, tmp_path):
    finder = "import pathlib\nanswer = pathlib.Path(__file__).with_name('found.txt').read_text()"
    pure_wheel(links, "finder", "1", files={"finder.py": finder, "in_both.txt": "finder"})
    pure_wheel(links, "found", "1", files={"found.txt": "7", "in_both.txt": "found"})
    body = 'from finder import answer\nmodules = [Extension("demo.one", ["one.c"], define_macros=[("V", answer)])]'
    source = project(tmp_path / "demo", body, arguments="setup_requires=['finder', 'found']", answer="V")

    env.extinstall(source).expect(0)

    assert env.value("demo.one", "demo.one.answer") == "7"
