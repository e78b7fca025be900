"""Today's code offers all that each release did, as its interface.json has it. It may offer more."""

import json

import pytest

from extinstall import api
from release import interface
from release.compare import losses


@pytest.fixture
def offered(release):
    return json.loads((release / "interface.json").read_text(encoding="utf-8"))


def test_every_command_keeps_its_flags_arguments_and_choices(offered):
    assert losses(offered["commands"], interface.commands()) == []


def test_every_command_keeps_its_exit_codes_and_the_keys_and_types_of_its_json(offered, scene):
    today, faults = interface.runs(scene), []

    for label, was in offered["runs"].items():
        faults += losses(was["exit_code"], today[label]["exit_code"], f"{label}: exit code")
        for key, types in was["json"].items():
            now = today[label]["json"].get(key)
            # What was null may have a value on another machine, as `driver` has where there is a GPU.
            if now is None or (now != types and types != ["null"]):
                faults.append(f"{label}: {key} was {types}, and is {now or 'gone'}")

    assert faults == []


def test_the_python_api_keeps_its_names_parameters_fields_and_methods(offered):
    assert losses(offered["api"], interface.python_api()) == []


def test_no_function_of_the_python_api_needs_a_new_argument(offered):
    today = interface.python_api()

    required = [
        f"{name}({parameter})"
        for name, was in offered["api"].items()
        if "fields" not in was  # Fields may be added: it is extinstall that makes these objects.
        for parameter, about in today[name]["parameters"].items()
        if parameter not in was["parameters"] and "default" not in about and not about["kind"].startswith("VAR_")
    ]

    assert required == []


def test_the_python_api_answers_with_its_own_types(scene):
    scene.restore("folder-install", scene.env.site)

    installed = api.install(scene.tmp / "demo", python=scene.env.folder)
    absent = api.verify("absent", python=scene.env.folder)
    with pytest.raises(api.Error) as refusal:
        api.plan("kit", python=scene.env.folder)

    assert isinstance(installed, api.Result) and installed and installed.changed is False
    assert isinstance(installed.plans[0], api.Plan) and installed.plans[0].name == "demo"
    assert isinstance(installed.packages[0], api.Package) and installed.packages[0].checks["import"] == "passed"
    assert not absent and api.Finding.from_json(absent.findings[0].to_json()) == absent.findings[0]
    assert (refusal.value.exit_code, refusal.value.findings[0].code) == (3, "torch-missing")
