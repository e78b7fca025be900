"""Which builds hand all their files to the job pool at once."""

import re
import shutil

import pytest

from support.projects import c_module, project, write

#: As scikit-build-core does to every project in its environment.
PLUGIN = {
    "wrapper.py": """
def wrap(distribution):
    class Wrapped(distribution.get_command_class("build_ext")):
        def run(self):
            super().run()
    distribution.cmdclass["build_ext"] = Wrapped
""",
    "wrapper-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: wrapper\nVersion: 1\n",
    "wrapper-1.dist-info/entry_points.txt": "[setuptools.finalize_distribution_options]\nwrapper = wrapper:wrap\n",
}
#: It stops where compiling would begin.
BUILDER = """
from torch.utils.cpp_extension import BuildExtension

class Builder(BuildExtension.with_options(use_ninja={ninja})):
    def {method}(self, *arguments):
        sys.exit(f"queued {{os.environ['MAX_JOBS']}} files with ninja {{self.use_ninja}}")
"""


def queued(env, *arguments):
    run = env.extinstall(*arguments, "--jobs", 1, "-v").expect(4)
    files, ninja = re.search(r"queued (\d+) files with ninja (\w+)", run.stderr).groups()
    return int(files) > 1 and ninja == "True"


def test_a_recipe_with_independent_modules_is_queued_whatever_setup_py_does(torch_env, tmp_path):
    """apex overrides build_extension, and torch-scatter turns ninja off."""
    shipped = torch_env.extinstall("plan", "sample", "--cpp-ext").expect(0).plan["source"]["location"]
    setup = shutil.copytree(shipped, tmp_path / "sample") / "setup.py"
    text = setup.read_text().replace(": BuildExtension}", ": Builder}")
    setup.write_text(text.replace("\nsetup(", BUILDER.format(ninja=False, method="build_extension") + "\nsetup("))

    assert queued(torch_env, "sample", "--cpp-ext", "--source", setup.parent)


@pytest.mark.parametrize(("method", "expected"), [("build_extension", False), ("check_extensions_list", True)])
def test_another_project_is_queued_unless_it_builds_in_its_own_way(torch_env, tmp_path, method, expected):
    write(torch_env.site, PLUGIN)
    builder = BUILDER.format(ninja=True, method=method).replace("sys.exit(", "self.compiler and sys.exit(")
    body = f'{builder}\nmodules.append(Extension("demo.one", ["one.cpp"]))'
    files = {"one.cpp": c_module("one")}
    source = project(tmp_path / "demo", body, arguments='cmdclass={"build_ext": Builder}', files=files)

    assert queued(torch_env, source) == expected
