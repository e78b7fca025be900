import pytest

from extinstall.environment.interpreter import find_interpreter
from extinstall.model.request import PackageRequest
from extinstall.model.spec import parse_spec
from extinstall.reporting import UsageError
from support.projects import write


@pytest.mark.parametrize(
    ("text", "kind", "where", "ref"),
    [
        ("git+https://example.invalid/a.git@release/1", "git", "https://example.invalid/a.git", "release/1"),
        ("git+ssh://git@example.invalid/a.git", "git", "ssh://git@example.invalid/a.git", None),
        ("git@example.invalid:a/b.git@v1", "git", "git@example.invalid:a/b.git", "v1"),
        ("https://example.invalid/a/b", "git", "https://example.invalid/a/b", None),
        ("apex @ git+https://example.invalid/a#egg=apex", "git", "https://example.invalid/a", None),
        ("https://example.invalid/a.tar.gz#sha256=00", "archive", "https://example.invalid/a.tar.gz", None),
        ("/[x]", "folder", "/", None),
    ],
)
def test_targets(text, kind, where, ref):
    location = parse_spec(PackageRequest(text)).location

    assert (location.kind, location.where, location.ref) == (kind, where, ref)


def test_a_recipe_with_extras_and_a_version():
    wanted = parse_spec(PackageRequest("MONAI[nibabel]==1.6.2"))

    assert (wanted.recipe.name, wanted.extras, str(wanted.specifier)) == ("monai", ("nibabel",), "==1.6.2")
    assert wanted.location is None


@pytest.mark.parametrize(
    "request_",
    [
        PackageRequest(""),
        PackageRequest("git+-x"),
        PackageRequest("git+https://example.invalid/a@-x"),
        PackageRequest("git+https://example.invalid/a@v1", ref="v2"),
        PackageRequest("https://[bad/a.zip"),
        PackageRequest("/", ref="v1"),
        PackageRequest("/", source="/"),
        PackageRequest("apex", source=""),
    ],
)
def test_what_is_no_target(request_):
    with pytest.raises(UsageError):
        parse_spec(request_)


def test_the_order_of_environments(tmp_path, monkeypatch):
    names = ["option", "EXTINSTALL_PYTHON", "VIRTUAL_ENV", "CONDA_PREFIX", ".venv", "path"]
    for name in names:
        write(tmp_path, {f"{name}/bin/python": "", "src/x": ""})
        (tmp_path / name / "bin/python").chmod(0o755)
    for name in names[1:4]:
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("PATH", str(tmp_path / "path/bin"))
    monkeypatch.chdir(tmp_path / "src")

    found = [find_interpreter(str(tmp_path / "option"))[0]]
    for name in names[1:4]:
        found.append(find_interpreter(None)[0])
        monkeypatch.delenv(name)
    found.append(find_interpreter(None)[0])
    (tmp_path / ".venv/bin/python").unlink()
    found.append(find_interpreter(None)[0])

    assert [path.parent.parent.name for path in found] == names
