"""For a shipped recipe, pip runs setup.py only once."""

import shutil

import pytest

from support.environments import TORCH, Environment

WITNESS = """
with open(os.environ["WITNESS"], "a") as witness:
    print(*(word for word in sys.argv if word in ("dist_info", "bdist_wheel", "--cpp_ext")), file=witness)
"""


def sample_that_runs(code, env, folder):
    shipped = env.extinstall("plan", "sample", "--cpp-ext").expect(0).plan["source"]["location"]
    setup = shutil.copytree(shipped, folder) / "setup.py"
    setup.write_text(setup.read_text().replace("\nmodules = []", f"\n{code}\nmodules = []"))
    return folder


def runs_of_setup_py(tmp_path, pip, backend, *options):
    """Install the sample with its flag as a config setting. Returns the telling arguments of each run of setup.py."""
    env = Environment(tmp_path / "env", pip, TORCH)
    source = sample_that_runs(WITNESS, env, tmp_path / "sample")
    pyproject = source / "pyproject.toml"
    pyproject.write_text(pyproject.read_text().replace("setuptools.build_meta", backend))
    arguments = ("sample", "--cpp-ext", "--source", source, "--via", "config-settings", *options)
    env.extinstall(*arguments, env={"WITNESS": tmp_path / "witness"}).expect(0)
    assert env.value("torch, extinstall_sample._cpp", "extinstall_sample._cpp.__file__").startswith(str(env.site))
    return (tmp_path / "witness").read_text().splitlines()


@pytest.mark.parametrize(
    ("pip", "backend"),
    [
        ("pip", "setuptools.build_meta"),
        pytest.param("pip", "setuptools.build_meta:__legacy__", marks=pytest.mark.slow),
        pytest.param("pip==22.1", "setuptools.build_meta", marks=pytest.mark.slow),
        pytest.param("pip==23.0.1", "setuptools.build_meta:__legacy__", marks=pytest.mark.slow),
    ],
)
def test_the_one_run_gets_the_flags_and_its_wheel_is_installed(tmp_path, pip, backend):
    assert runs_of_setup_py(tmp_path, pip, backend) == ["bdist_wheel --cpp_ext"]


def test_a_failure_quotes_what_setup_py_said_last_and_not_pips_words_on_metadata(torch_env, tmp_path):
    source = sample_that_runs('print("could not make the kernels"); sys.exit(3)', torch_env, tmp_path / "sample")

    run = torch_env.extinstall("sample", "--cpp-ext", "--source", source).expect(4)

    assert run.json["findings"][-1]["evidence"][-1] == "could not make the kernels"


@pytest.mark.slow
def test_a_stock_build_has_both_runs(tmp_path):
    assert runs_of_setup_py(tmp_path, "pip", "setuptools.build_meta", "--stock") == [
        "dist_info",
        "bdist_wheel --cpp_ext",
    ]
