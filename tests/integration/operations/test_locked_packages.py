"""Moving one pin of a project's lock, and the commands that only read the lock."""

import pytest

from extinstall.cli.arguments import parse
from extinstall.cli.targets import targets_or_project
from extinstall.model.lock import read_lock
from extinstall.model.request import RunOptions
from extinstall.model.results import Installation
from extinstall.operations import sync as syncing
from extinstall.reporting import Reporter, UsageError
from support.projects import commit, project, write


@pytest.fixture
def app(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "app", {"pyproject.toml": ""}))
    return tmp_path / "app"


def publish(app, name, answer):
    """Commit to the package's repository, and declare it if it is new. Returns the commit."""
    repository = app.parent / name
    if not repository.exists():
        with (app / "pyproject.toml").open("a") as stream:
            stream.write(f'[tool.extinstall.packages.{name}]\nsource = "git+{repository.as_uri()}"\n')
    return commit(project(repository, f'modules.append(Extension("{name}.one", ["one.c"]))', name=name, answer=answer))


def pin(env, app, monkeypatch, **options):
    """Sync as far as the lock. Returns the commits that it then has."""
    monkeypatch.setattr(syncing, "_install", lambda *arguments: Installation("", [], []))
    syncing.sync(RunOptions(str(env.python)), Reporter(), **options)
    return {name: item.commit for name, item in read_lock(app / "extinstall.lock").items()}


def requests_of(line):
    return targets_or_project(parse(line.split()), RunOptions(), Reporter())


def test_one_pin_moves_and_the_other_stays(env, app, monkeypatch):
    first = {name: publish(app, name, 1) for name in ("demo", "other")}
    assert pin(env, app, monkeypatch) == first
    moved = {name: publish(app, name, 2) for name in first}

    assert pin(env, app, monkeypatch, upgrade_packages=["Other"]) == {**first, "other": moved["other"]}
    with pytest.raises(UsageError) as refusal:
        pin(env, app, monkeypatch, upgrade_packages=["demo", "othr"])
    assert "Did you mean other?" in refusal.value.finding.fix
    env.extinstall("sync", "--locked", "-P", "demo", cwd=app).expect(2, "bad-usage")
    assert read_lock(app / "extinstall.lock")["demo"].commit == first["demo"]


def test_with_no_target_the_pinned_revision_is_planned_and_built(env, app, monkeypatch):
    pinned = publish(app, "demo", 1)
    env.extinstall("fetch", "--locked", cwd=app).expect(3, "lock-outdated")
    assert "lock-outdated" in env.extinstall("plan", cwd=app).expect(0).codes
    assert not (app / "extinstall.lock").exists()
    pin(env, app, monkeypatch)
    publish(app, "demo", 2)

    built = env.extinstall("build", "--locked", "-o", "wheels", cwd=app).expect(0)

    assert built.plan["source"]["commit"] == pinned and "lock-outdated" not in built.codes
    assert [file.name.split("-")[0] for file in (app / "wheels").iterdir()] == ["demo"]


def test_an_editable_package_is_built_as_a_plain_wheel(app):
    project(app / "ext")
    write(app, {"pyproject.toml": '[tool.extinstall.packages.demo]\nsource = "ext"\neditable = true\n'})

    assert [requests_of(line)[0].editable for line in ("plan", "build --stock")] == [True, False]


@pytest.mark.parametrize("line", ["plan --cuda-ext", "build --env A=1", "fetch --ref v1", "plan apex --locked"])
def test_options_that_would_be_ignored_are_refused(app, line):
    write(app, {"pyproject.toml": "[tool.extinstall.packages.apex]\n"})

    with pytest.raises(UsageError, match="target"):
        requests_of(line)


def test_with_neither_a_target_nor_a_declaration(app):
    with pytest.raises(UsageError, match="No target was given"):
        requests_of("build")
