"""pip's settings as the real pip lists them, and downloads from a server on loopback."""

import hashlib
import os

import pytest
from packaging.requirements import Requirement

from extinstall._util import limits
from extinstall._util.network import Artifact
from extinstall._util.storage import cache_dir
from extinstall.environment.constraints import Constraints
from extinstall.environment.index import Index
from extinstall.environment.probe import probe_environment
from extinstall.environment.resolver import DependencyResolver
from extinstall.reporting import Reporter, StepFailed, UsageError
from support.projects import project, pure_wheel, write


@pytest.fixture
def index(env, tmp_path):
    return Index(probe_environment(str(env.python), tmp_path), False, Reporter())


@pytest.fixture
def configure(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    return (tmp_path / "pip.conf").write_text


def test_a_quiet_pip_and_an_empty_variable_hide_no_setting(index, configure, monkeypatch, tmp_path):
    configure("[global]\nquiet = 1\nfind-links = wheels\n[install]\nindex-url = https://example.invalid/simple\n")
    monkeypatch.setenv("PIP_INDEX_URL", "")
    monkeypatch.chdir(tmp_path)

    assert index.index_urls[0] == index.pip_variables["PIP_INDEX_URL"] == "https://example.invalid/simple"
    assert index.pip_variables["PIP_FIND_LINKS"] == (tmp_path / "wheels").as_uri()


@pytest.mark.parametrize("text", ["no section", "[global]\ncert = /absent.pem"])
def test_a_bad_configuration_does_not_fall_back_to_the_default_index(index, configure, text):
    configure(text)

    with pytest.raises(UsageError, match="pip's"):
        assert index.session


def test_an_index_that_gives_another_hash(index, server):
    wheel = pure_wheel(server.root / "simple/demo", "demo", "1")
    write(wheel.parent, {"index.html": f'<a href="{wheel.name}#md5={hashlib.md5(wheel.read_bytes()).hexdigest()}">'})
    assert index.fetch(Requirement("demo"), sdist=False).read_bytes() == wheel.read_bytes()

    server.faults[".whl"] = ["garbage"]

    with pytest.raises(StepFailed, match="hash"):
        index.fetch(Requirement("demo"), sdist=False)


def test_a_download_past_the_limit_is_not_tried_again(index, server, tmp_path, monkeypatch):
    write(server.root, {"a.zip": "large"})
    monkeypatch.setattr(limits, "ARCHIVE_BYTES", 4)

    with pytest.raises(StepFailed, match="limit"):
        index.download(Artifact(f"{server.url}/a.zip"), tmp_path / "a.zip")

    assert server.requests == ["/a.zip"] and not (tmp_path / "a.zip").exists()


def test_a_cut_wheel_in_the_cache(index, server):
    wheel = pure_wheel(cache_dir("downloads"), "demo", "1")
    wheel.write_bytes(wheel.read_bytes()[:-40])
    index.offline = True

    with pytest.raises(StepFailed, match="damaged"):
        index.fetch(Requirement("demo"), sdist=False)


def test_dependencies_come_from_where_pip_install_would_look(env, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    pure_wheel(tmp_path / "wheels", "private", "1")
    write(tmp_path, {"pip.conf": f"[global]\nno-index = 1\n[install]\nfind-links = {tmp_path}/wheels\n"})
    source = project(tmp_path / "demo", arguments="install_requires=['private']")

    env.extinstall("fetch", source, env={"PIP_CONFIG_FILE": tmp_path / "pip.conf"}).expect(0)

    assert list(cache_dir("downloads").glob("private-1-*.whl"))


@pytest.mark.parametrize(("is_remote", "offline"), [(False, False), (True, False), (False, True)])
def test_without_an_index_the_users_links_come_before_cached_downloads(env, server, tmp_path, is_remote, offline):
    pure_wheel(server.root / "links", "helper", "1")
    pure_wheel(cache_dir("downloads"), "helper", "9")  # As if from an index, which --no-index rules out.
    pure_wheel(cache_dir("downloads"), "only_cached", "1")
    given = {"no-index": "1", "find-links": f"{server.url}/links/" if is_remote else str(server.root / "links")}
    index = Index(probe_environment(str(env.python), tmp_path), offline, Reporter(), given)
    resolver = DependencyResolver(index, tmp_path, Constraints())

    wheels = resolver.for_building([Requirement("helper"), Requirement("only-cached")])

    assert [wheel.name for wheel in wheels] == ["helper-1-py3-none-any.whl", "only_cached-1-py3-none-any.whl"]
    assert index.find(Requirement("helper"), sdist=False).name == wheels[0].name
