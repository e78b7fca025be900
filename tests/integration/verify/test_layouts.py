"""Modules in unusual places that Python imports all the same."""

import pytest

from support.projects import c_module, project, pure_wheel, write

PLUGIN = """
from setuptools import Extension, setup
setup(name="plugin", version="1", packages={packages}, ext_modules=[Extension("{module}", ["one.c"])])
"""


def test_a_compiled_init(env, tmp_path):
    body = 'modules.append(Extension("demo.__init__", ["init.c"]))'
    source = project(tmp_path / "demo", body, files={"init.c": c_module("demo")})

    env.extinstall(source).expect(0)
    again = env.extinstall(source, "--force").expect(0)

    assert env.value("demo", "demo.answer") == "42"
    assert "feature-dropped" not in again.codes
    assert list(env.extinstall("verify", "demo").expect(0).json["packages"][0]["modules"]) == ["demo"]


@pytest.mark.parametrize(("module", "packages"), [("host.ops.one", ["host.ops"]), ("host.one", [])])
def test_a_plug_in_inside_another_package(env, tmp_path, module, packages):
    env.run("-m", "pip", "install", pure_wheel(tmp_path, "host", "1.0", files={"host/__init__.py": "size = 1"}))

    def plugin(**code):
        files = {"setup.py": PLUGIN.format(module=module, packages=packages), "one.c": c_module("one", **code)}
        return write(tmp_path / "plugin", {**files, "host/ops/__init__.py": "from host import size"})

    env.extinstall(plugin()).expect(0)
    refused = env.extinstall(plugin(on_import="defined_nowhere();")).expect(5, "import-failed")

    assert "Installing" not in refused.stderr  # The staged module was tried, and not the installed one.
    assert env.value(module, f"{module}.answer") == "42"
