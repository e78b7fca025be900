"""What is said about a checkout that is no project, lacks a submodule, or fails for a reason of its own."""

import shutil

import pytest

from support.projects import commit, git, project, write

USES_GLM = 'modules.append(Extension("demo.one", ["one.c"], include_dirs=["third_party/glm"]))'


@pytest.fixture
def clone(tmp_path):
    """A clone, made without --recursive, of a project whose answer is in a submodule."""
    commit(write(tmp_path / "glm", {"glm.h": "#define FROM_GLM 7\n"}))
    upstream = project(tmp_path / "upstream", USES_GLM, answer="FROM_GLM")
    (upstream / "one.c").write_text('#include "glm.h"\n' + (upstream / "one.c").read_text())
    commit(upstream)
    git(upstream, "-c", "protocol.file.allow=always", "submodule", "add", "-q", tmp_path / "glm", "third_party/glm")
    commit(upstream)
    git(tmp_path, "clone", "-q", upstream, "clone")
    return tmp_path / "clone"


def test_an_empty_submodule_is_fetched_into_the_copy_at_its_pinned_commit(env, tmp_path, clone):
    commit(write(tmp_path / "glm", {"glm.h": "#define FROM_GLM 8\n"}))

    env.extinstall(clone).expect(0)

    assert env.value("demo.one", "demo.one.answer") == "7"
    assert not any((clone / "third_party/glm").iterdir())


def test_a_submodule_that_cannot_be_fetched_is_named_with_its_command(env, tmp_path, clone):
    shutil.rmtree(tmp_path / "glm")

    findings = env.extinstall(clone).expect(4).json["findings"]

    command = f"git -C {clone} submodule update --init --recursive third_party/glm"
    assert [item["fix"] for item in findings if item["code"] == "missing-submodule"] == [f"To fetch it: {command}"]


def test_what_was_built_without_a_submodule_is_built_again_once_that_can_be_fetched(env, tmp_path, clone):
    optional = '#if __has_include("glm.h")\n#include "glm.h"\n#else\n#define FROM_GLM 1\n#endif'
    (clone / "one.c").write_text((clone / "one.c").read_text().replace('#include "glm.h"', optional))
    (tmp_path / "glm").rename(tmp_path / "away")
    env.extinstall(clone).expect(0)
    assert env.value("demo.one", "demo.one.answer") == "1"

    (tmp_path / "away").rename(tmp_path / "glm")
    run = env.extinstall(clone).expect(0)

    assert env.value("demo.one", "demo.one.answer") == "7"
    assert "missing-submodule" not in run.codes
    assert "missing-submodule" in env.extinstall("plan", "-e", clone).expect(0).codes


def test_an_empty_submodule_that_is_named_as_the_project_gets_its_command(env, clone):
    run = env.extinstall(clone / "third_party/glm").expect(3, "wrong-package")

    assert run.cause["fix"].endswith("submodule update --init --recursive third_party/glm")


def test_a_repository_with_no_package_lists_the_extensions_below_it(env, tmp_path):
    folders = [project(tmp_path / "repo" / name) for name in ("models/ops", "submodules/knn")]
    write(tmp_path / "repo", {"tools/setup.py": "from setuptools import setup\nsetup(name='tools')"})

    run = env.extinstall(tmp_path / "repo").expect(3, "wrong-package")

    assert run.cause["evidence"] == list(map(str, folders))


def test_a_header_of_the_projects_own_is_no_cuda_header_and_the_error_names_the_users_file(env, tmp_path):
    source = project(tmp_path / "demo", files={"one.c": '#include "cuda_utils.h"\n', "include/cuda_utils.h": ""})

    cause = env.extinstall(source).expect(4, "build-failed").cause

    assert "cuda_utils.h is in include" in cause["message"] and "one.c:1" in cause["evidence"][0]


def test_a_compiler_error_names_the_users_file_and_line(env, tmp_path):
    body = 'modules.append(Extension("demo.one", [os.path.relpath("one.c")], include_dirs=[os.path.abspath("inc")]))'
    source = project(tmp_path / "demo", body, files={"one.c": "#include <bad.h>\n", "inc/bad.h": "\nint x = ;\n"})

    cause = env.extinstall(source).expect(4).cause

    assert any(f"{source}/inc/bad.h:2" in line for line in cause["evidence"])


@pytest.mark.parametrize(
    ("variable", "error"),
    [
        ("DEMO_CUDA_ARCHITECTURES", 'OSError("Unknown compute capability.")'),
        ("DEMO_FORCE_BUILD", '__import__("urllib.error").error.URLError("no route")'),
    ],
)
def test_a_failure_about_archs_or_a_download_names_the_projects_own_variable(env, tmp_path, variable, error):
    source = project(tmp_path / "demo", f'if not os.environ.get("{variable}"):\n    raise {error}')

    assert f"--env {variable}=" in env.extinstall(source).expect(4).cause["fix"]
