import pytest

from extinstall.errors import UsageError
from extinstall.recipe.load import shipped_recipes, smoke_tested
from extinstall.recipe.parse import load_recipe
from support.command import extinstall

GOOD = 'format = 1\n[source]\nindex = "x"\n[features.core]\nmodules = ["x._C"]\n'


@pytest.mark.parametrize("recipe", shipped_recipes().values(), ids=list(shipped_recipes()))
def test_every_core_module_has_a_smoke_test(recipe):
    core = [feature for feature in recipe.features.values() if feature.default]

    assert core
    for feature in core:
        assert {*feature.modules, *feature.later_modules} <= smoke_tested(recipe, "cuda" if feature.cuda else "cpu")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (GOOD + "cudaa = true", "unknown key features.core.cudaa. Did you mean cuda?"),
        (GOOD + 'needs = ["other"]', "'other', which is not a feature"),
        (GOOD + "env = { A = 1 }", "must be strings"),
        (GOOD.replace('["x._C"]', '"x._C"'), "features.core.modules must be a list"),
        (GOOD.replace("format = 1", "format = 2"), "format must be 1"),
        (GOOD + '[[revisions]]\nref = "a"\ntorch = "2.6"', "2.6"),
        ("format = ", ""),
    ],
)
def test_a_bad_recipe_gets_its_file_and_reason(tmp_path, text, words):
    (tmp_path / "x.toml").write_text(text)

    with pytest.raises(UsageError) as raised:
        load_recipe(tmp_path / "x.toml")

    assert "x.toml" in str(raised.value) and words in str(raised.value)


def test_the_recipes_command():
    assert {recipe["name"] for recipe in extinstall("recipes").expect(0).json["recipes"]} > {"apex", "sample"}
    assert "BUILD_MONAI=1" in extinstall("recipes", "monai", as_json=False).stdout
