"""Users' recipes, and what the keys of a recipe do to a build."""

import pytest

from support import fakes
from support.command import extinstall
from support.projects import project, write

SWITCHED = """
if os.environ.get("DEMO_EXT") == "1" and not os.environ.get("DEMO_SKIP"):
    modules.append(Extension("demo.one", ["one.c"]))
"""
FEATURE = '[features.core]\nenv = { DEMO_EXT = "1" }\nmodules = ["demo.one"]\ndefault = true\n'
KERNEL = """
#if __cplusplus < 201703L || defined(UNWANTED) || !defined(WANTED)
#error the flags are still upstream's
#endif
__global__ void fill(int *x) { *x = 1; }
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The project in which the commands run."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.chdir(write(tmp_path / "home", {"pyproject.toml": "", "inner/keep": ""}) / "inner")
    return tmp_path / "home"


@pytest.fixture
def target(env):
    fakes.vendor_torch(env.site, "2.9.0", "13.7")
    return env


def recipe(home, top="", rest=FEATURE, name="demo"):
    text = f'format = 1\n{top}\n[source]\nfolder = "../../{name}"\n{rest}'
    return write(home, {f".extinstall/recipes/{name}.toml": text}) / f".extinstall/recipes/{name}.toml"


def message(run, code):
    return " ".join(item["message"] for item in run.json["findings"] if item["code"] == code)


def test_the_projects_recipe_wins_over_the_users_and_that_over_ours(home, tmp_path):
    def listed(name):
        return extinstall("recipes", name).expect(0).json["recipes"][0]

    text = f'format = 1\nsummary = "WHOSE"\n[source]\nindex = "x"\n{FEATURE}'
    for name in ("monai", "My_Ops"):
        write(tmp_path, {f"config/extinstall/recipes/{name}.toml": text.replace("WHOSE", "the user's")})
    write(home, {".extinstall/recipes/my-ops.toml": text.replace("WHOSE", "the project's")})

    assert listed("monai")["summary"] == "the user's"
    assert listed("my_ops")["summary"] == "the project's"
    assert listed("my-ops")["file"] == str(home / ".extinstall/recipes/my-ops.toml")


@pytest.mark.parametrize(
    ("top", "words"),
    [('unsett = ["A"]', "unknown key unsett. Did you mean unset?"), ('needs = ["monay"]', "Did you mean monai?")],
)
def test_a_bad_recipe_gets_its_file_key_and_reason(home, top, words):
    project(home / "demo")
    file = recipe(home, top)

    cause = extinstall("recipes").expect(2, "bad-recipe").cause

    assert str(file) in cause["message"] and words in cause["message"]


def test_an_inherited_variable_cannot_turn_the_build_off(home, target):
    project(home / "demo", SWITCHED + 'assert os.environ["DEMO_MODE"] == "cuda"')
    recipe(home, 'unset = ["DEMO_SKIP"]\nenv = { DEMO_MODE = "any" }\ncuda-env = { DEMO_MODE = "cuda" }')

    run = target.extinstall("demo", env={"DEMO_SKIP": "1", "DEMO_EXT": "0"}).expect(0)

    said = message(run, "variable-overridden")
    assert "DEMO_SKIP is 1" in said and "DEMO_EXT is 0" in said
    assert target.value("demo.one", "demo.one.answer") == "42"


def test_a_needed_recipe_is_installed_with_it_or_neither_is(home, target):
    project(home / "base", 'modules.append(Extension("base.one", ["one.c"]))', name="base")
    recipe(home, rest='[features.core]\nmodules = ["base.one"]\ndefault = true', name="base")
    project(home / "demo", SWITCHED, files={"demo/__init__.py": "import base.one"}, on_import="defined_nowhere();")
    recipe(home, 'needs = ["base", "monai; extra == \'absent\'"]')
    before = target.snapshot()

    target.extinstall("demo").expect(5)
    assert target.snapshot() == before

    project(home / "demo", SWITCHED, files={"demo/__init__.py": "import base.one"})
    run = target.extinstall("demo").expect(0)
    assert [plan["name"] for plan in run.json["plans"]] == ["base", "demo"]
    assert target.value("demo.one", "demo.base.one.answer") == "42"


def test_features_that_cannot_be_built_are_refused_before_compiling(home, target):
    project(home / "demo", SWITCHED, files={"ops/late.py": 'VARIABLE = "DEMO_LATE"'})
    features = {
        "late": 'env = { DEMO_LATE = "1" }\nreplaces = ["core"]',
        "header": 'headers = ["demo/absent.h"]',
        "linked": 'needs-installed = ["absent>=2"]',
        "broken": '[[known-failures]]\nfeature = "broken"\ncuda = ">=13"\nwhy = "it uses textures"',
    }
    tables = "".join(f'[features.{name}]\nmodules = ["demo.one"]\n{text}\n' for name, text in features.items())
    recipe(home, 'switch-files = ["ops/*.py"]', FEATURE + tables)

    target.extinstall("plan", "demo", "--header").expect(3, "missing-system-library")
    target.extinstall("plan", "demo", "--linked").expect(3, "missing-build-requirement")
    assert "textures" in target.extinstall("plan", "demo", "--broken").expect(3).cause["message"]
    plan = target.extinstall("plan", "demo", "--core", "--late").expect(0).plan
    assert plan["features"] == ["late"] and "DEMO_LATE=1" in plan["reasons"]["command"]


def test_a_hungry_recipe_gets_fewer_jobs_and_warns_of_more(home, target):
    project(home / "demo", SWITCHED)
    recipe(home, "memory-per-job-gb = 100000")

    run = target.extinstall("plan", "demo", env={"MAX_JOBS": "64"}).expect(0)

    assert run.plan["jobs"] == 64 and "runs 64" in message(run, "compiler-killed")
    assert target.extinstall("plan", "demo").expect(0).plan["jobs"] == 1


def test_hard_coded_flags_and_archs_are_replaced(home, torch_env, monkeypatch):
    monkeypatch.delenv("PIP_NO_INDEX")
    body = """
        from torch.utils.cpp_extension import BuildExtension, CUDAExtension
        flags = ["-std=c++14", "-DUNWANTED", "-DMISSPELT", "-gencode", "arch=compute_35,code=sm_35"]
        modules.append(CUDAExtension("demo.one", ["one.cpp", "k.cu"], extra_compile_args={"cxx": [], "nvcc": flags}))
    """
    source = project(home / "demo", body, arguments='cmdclass={"build_ext": BuildExtension}')
    write(source, {"one.cpp": (source / "one.c").read_text(), "k.cu": KERNEL})
    without = message(torch_env.extinstall("plan", source, "--arch", "8.0").expect(0), "flag-replaced")
    assert "-std=c++14 of upstream's is replaced" in without and "replaced by 8.0" in without
    rules = [("-DUNWANTED", "", ">=1"), ("-DMISSPELT", "-DWANTED", ">=1"), ("-DMISSPELT", "-DUNWANTED", "<1")]
    tables = "".join(f'[[replace-flags]]\nold = "{a}"\nnew = "{b}"\ntorch = "{c}"\nwhy = "x"\n' for a, b, c in rules)
    feature = '[features.core]\nmodules = ["demo.one"]\ncuda = true\nmin-arch = "8.0"\ndefault = true\n'
    recipe(home, "replace-archs = true", feature + tables)
    torch_env.extinstall("demo", "--arch", "7.5").expect(3, "unsupported-arch")

    run = torch_env.extinstall("demo", "--arch", "7.5,8.0").expect(0)

    assert run.json["packages"][0]["modules"] == {"demo.one": ["8.0"]}
