"""Build requirements under pip's constraints, which vendors' images set, and under --no-build-isolation."""

import sys

import pytest

from support.environments import Environment
from support.projects import project, pure_wheel, write


def pyproject(*requires, rest=""):
    system = f'[build-system]\nrequires = {["setuptools", *requires]}\nbuild-backend = "setuptools.build_meta"\n'
    return {"pyproject.toml": system + rest}


@pytest.mark.parametrize(("requirement", "used"), [("kit", "1.0"), ("kit>=2", "2.0")])
def test_a_constraint_holds_unless_it_rules_the_build_out(env, tmp_path, requirement, used):
    for version in ("1.0", "2.0"):
        pure_wheel(tmp_path / "links", "kit", version)
    body = f'import kit; assert kit.version == "{used}"; modules.append(Extension("demo.one", ["one.c"]))'
    source = project(tmp_path / "demo", body, files=pyproject(requirement))
    write(tmp_path, {"pins.txt": "kit==1.0\n", "pip.conf": f"[global]\nconstraint = {tmp_path}/pins.txt\n"})
    shell = {"PIP_CONFIG_FILE": tmp_path / "pip.conf", "PIP_FIND_LINKS": tmp_path / "links", "PIP_NO_INDEX": "1"}

    run = env.extinstall(source, env=shell).expect(0)

    assert ("dependency-conflict" in run.codes) == (used == "2.0")
    assert list(env.site.glob("kit*")) == []


@pytest.mark.slow
def test_a_license_expression_is_read_beside_an_old_packaging(tmp_path):
    env = Environment(tmp_path / "env", "packaging==23.2", "pip", "setuptools", python=sys.executable)
    table = '[project]\nname = "demo"\nversion = "1.0"\nlicense = "MIT"\n'
    source = project(tmp_path / "demo", files=pyproject("setuptools>=77", rest=table))
    write(tmp_path, {"pins.txt": "packaging==23.2\n"})

    env.extinstall(source, env={"PIP_CONSTRAINT": tmp_path / "pins.txt"}).expect(0)

    assert env.value("packaging, demo.one", "packaging.__version__, demo.one.answer") == "23.2 42"


@pytest.mark.slow
def test_no_build_isolation_builds_without_a_requirement_that_no_index_has(env, tmp_path):
    source = project(tmp_path / "demo", files=pyproject("absent"))

    run = env.extinstall(source, "--no-build-isolation", "--no-index").expect(0)

    assert "goes without absent" in run.stderr and env.value("demo.one", "demo.one.answer") == "42"
