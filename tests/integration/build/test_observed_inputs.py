"""A package is built again when something that its build read has changed, and only then."""

import json
import os
import subprocess
import sys

import pytest

from support.environments import Environment
from support.processes import finish, start
from support.projects import ONE_MODULE, PYPROJECT, c_module, commit, git, project, write


def answering(folder, expression, before="", **options):
    """A project whose module answers with the value that `expression` had in setup.py."""
    macros = f'define_macros=[("VALUE", str({expression}).strip())]'
    body = f'import subprocess\n{before}\nmodules.append(Extension("demo.one", ["one.c"], {macros}))'
    return project(folder, body, answer="VALUE", **options)


@pytest.fixture
def install(env, tmp_path):
    """Installs tmp_path/demo. Returns its answer, and whether it was compiled."""

    def run(*arguments, **variables):
        run.last = env.extinstall(tmp_path / "demo", *arguments, env=variables).expect(0)
        return int(env.value("demo.one", "demo.one.answer")), "Building demo" in run.last.stderr

    return run


@pytest.mark.parametrize(
    "expression",
    [
        'os.environ.get("demo_level".upper(), 1)',
        'subprocess.check_output("echo ${DEMO_LEVEL:-1}", shell=True, text=True)',
    ],
)
def test_a_variable_counts_however_it_is_read_and_others_do_not(install, tmp_path, expression):
    answering(tmp_path / "demo", expression)

    assert install(DEMO_LEVEL=2) == (2, True)
    assert install(DEMO_LEVEL=2, UNRELATED=1) == (2, False)
    assert install() == (1, True)
    assert "the variable DEMO_LEVEL has changed" in install.last.stderr


def test_a_build_that_reads_the_whole_environment_depends_on_all_but_the_login(install, env, tmp_path):
    answering(tmp_path / "demo", 'sum(int(v) for k, v in os.environ.items() if k.startswith("DEMO_"))')

    assert install(DEMO_A=1, DB_PW="hunter2", SSH_TTY="a") == (1, True)
    assert install(DEMO_A=1, DB_PW="hunter2", SSH_TTY="b", RANK=3) == (1, False)
    assert install(DEMO_A=1, DB_PW="hunter2", DEMO_B=2) == (3, True)
    assert "now has DEMO_B" in install.last.stderr
    receipt = (env.site / "demo-1.0.dist-info" / "extinstall.json").read_text()
    assert "hunter2" not in receipt and "DB_PW" not in json.loads(receipt)["inputs"]["variable"]


def test_two_secrets_with_the_same_mask_are_told_apart(install, env, tmp_path):
    answering(tmp_path / "demo", 'os.environ["EOS_TOKEN"]')

    assert install("--env", "EOS_TOKEN=128001") == (128001, True)
    assert install("--env", "EOS_TOKEN=128009") == (128009, True)
    assert "128009" not in (env.site / "demo-1.0.dist-info" / "extinstall.json").read_text()


def test_headers_outside_the_source_count_and_so_do_places_where_there_was_none(install, tmp_path):
    early, late = tmp_path / "far" / "early", tmp_path / "far" / "late"
    body = f'modules.append(Extension("demo.one", ["one.c"], include_dirs=["{early}", "{late}"]))'
    project(tmp_path / "demo", body, files={"one.c": "#include <value.h>\n" + c_module("one", "VALUE")})
    write(late, {"value.h": "#define VALUE 1"})
    assert install() == (1, True)

    write(late, {"value.h": "#define VALUE 1", "unrelated.h": ""})
    assert install() == (1, False)
    write(late, {"value.h": "#define VALUE 2"})
    assert install() == (2, True)
    write(early, {"value.h": "#define VALUE 3"})
    assert install() == (3, True)


@pytest.mark.parametrize(
    "expression", ["__import__('k' + 'it').VALUE", "subprocess.check_output([sys.executable, '-m', 'kit'], text=True)"]
)
def test_a_package_that_the_build_used_counts_even_within_one_version(install, env, tmp_path, expression):
    answering(tmp_path / "demo", expression)

    for value in (1, 22):
        write(env.site, {"kit/__init__.py": f"VALUE = {value}", "kit/__main__.py": f"print({value})"})
        assert install() == (value, True)
    write(env.site, {"unrelated/__init__.py": ""})
    assert install() == (22, False)


def test_a_program_that_appears_on_the_path_counts(install, tmp_path):
    answering(tmp_path / "demo", "1 + bool(shutil.which('demo-config'))", before="import shutil")
    path = f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"

    assert install(PATH=path) == (1, True)
    write(tmp_path, {"bin/demo-config": "#!/bin/sh\n"}).joinpath("bin/demo-config").chmod(0o755)
    assert install(PATH=path) == (2, True)


def test_an_edited_recipe_needs_no_force(env, tmp_path):
    source = answering(tmp_path / "demo", 'os.environ["LEVEL"]')
    for level in (1, 2):
        recipe = f'format = 1\nsummary = "demo"\nenv = {{ LEVEL = "{level}" }}\n[source]\nindex = "demo"\n'
        recipe += '[features.core]\ndefault = true\nmodules = ["demo.one"]\n'
        write(tmp_path, {".extinstall/recipes/demo.toml": recipe})
        env.extinstall("demo", "--source", source, cwd=tmp_path).expect(0)

        assert env.value("demo.one", "demo.one.answer") == str(level)


def test_machines_with_other_logins_share_a_wheel_until_an_input_differs(tmp_path):
    source = answering(tmp_path / "demo", 'os.getenv("demo_level".upper(), 1)')

    def builds_on(user, **variables):
        machine = Environment(tmp_path / user / "env", "pip", "setuptools", "wheel", python=sys.executable)
        login = {"USER": user, "HOME": tmp_path / user, "SSH_TTY": user, "EXTINSTALL_CACHE_DIR": tmp_path / user / "c"}
        run = machine.extinstall(source, "--store", tmp_path / "store", env={**login, **variables}).expect(0)
        return "Building demo" in run.stderr

    assert [builds_on("a"), builds_on("b", EDITOR="ed"), builds_on("c", DEMO_LEVEL=2)] == [True, False, True]


def test_a_compiler_whose_flags_have_values_is_watched_too(install, tmp_path):
    answering(tmp_path / "demo", "1")
    shell = {"CC": f"gcc -pthread -B {tmp_path / 'compat'}", "EXTINSTALL_CACHE_DIR": tmp_path / "cache"}  # As conda's.
    (tmp_path / "compat").mkdir()

    assert [install(**shell), install(**shell)] == [(1, True), (1, False)]


def test_a_static_program_cannot_be_watched_so_each_install_builds_but_ranks_build_once(install, env, tmp_path):
    code = '#include <stdio.h>\n#include <stdlib.h>\nint main(void) { puts(getenv("DEMO_LEVEL")); }'
    subprocess.run(["cc", "-static", "-xc", "-", "-o", tmp_path / "tool"], input=code, text=True, check=True)
    source = answering(tmp_path / "demo", f"subprocess.check_output('{tmp_path / 'tool'}', text=True)")

    ranks = [start(source, "--python", env.folder, env={"DEMO_LEVEL": 1, "RANK": rank}) for rank in range(3)]
    assert sum("Building demo" in finish(rank).expect(0).stderr for rank in ranks) == 1
    assert install(DEMO_LEVEL=2) == (2, True)
    assert "cache-unusable" in install.last.codes


@pytest.mark.parametrize(
    "body",
    [
        'modules.append(Extension("demo.two", ["two.c"], optional=True))',
        'os.system("cc -c two.c")',
    ],
)
def test_a_build_that_goes_on_after_a_failed_compile_is_refused(env, tmp_path, body):
    folder = tmp_path / "test" / "demo"  # Only a name within the project marks a test of the compiler.
    source = project(folder, f"{ONE_MODULE}\n{body}", files={"two.c": "this does not compile"})

    run = env.extinstall(source).expect(5)

    assert "two" in run.cause["message"]


def test_a_failed_test_of_the_compiler_and_a_module_for_another_platform_are_sound(env, tmp_path):
    body = f"""
{ONE_MODULE}
modules.append(Extension("demo.two", ["two.c"]))
os.system("cc -c avx.c")
from setuptools.command.build_ext import build_ext
class Build(build_ext):
    def build_extensions(self):
        del self.extensions[1:]
        super().build_extensions()
"""
    files = {"avx.c": "#include <no_such_header.h>\nint main(void) {}"}
    source = project(tmp_path / "demo", body, arguments='cmdclass={"build_ext": Build}', files=files)

    assert "demo.two, and chose not to compile" in " ".join(env.extinstall(source).expect(0).stderr.split())


def test_what_setup_py_itself_put_into_the_environment_is_put_there_again(install, env, tmp_path):
    writes = 'import sysconfig\nopen(sysconfig.get_path("purelib") + "/demo_extra.py", "w").write("")'
    answering(tmp_path / "demo", 1, before=writes)
    assert [install(), install()] == [(1, True), (1, False)]

    (env.site / "demo_extra.py").unlink()

    assert install() == (1, True) and (env.site / "demo_extra.py").exists()


def test_a_deleted_script_is_installed_again(install, env, tmp_path):
    answering(tmp_path / "demo", 1, arguments='entry_points={"console_scripts": ["demo = demo:main"]}')
    install()

    (env.folder / "bin/demo").unlink()

    assert install() == (1, False) and (env.folder / "bin/demo").exists()


def test_a_build_that_asks_git_for_its_files_notices_git_add(install, tmp_path):
    source = answering(tmp_path / "demo", 'subprocess.getoutput("git ls-files").count(".cuh")')
    commit(source)
    write(source, {"demo/kernel.cuh": ""})
    assert install() == (0, True)

    git(source, "add", "demo/kernel.cuh")

    assert install() == (1, True)


def test_pips_own_variable_for_a_setting_reaches_the_backend(install, tmp_path):
    answering(tmp_path / "demo", '1 + wanted("--fast")', files={"pyproject.toml": PYPROJECT})

    assert [install(), install(PIP_CONFIG_SETTINGS="--build-option=--fast")] == [(1, True), (2, True)]
