"""`[tool.extinstall]` and `extinstall.lock`, as people and their editors write them."""

import pytest

from extinstall._util.toml import MAX_BYTES
from extinstall.model.config import find_config, read_config, require_config, require_project_file
from extinstall.model.lock import Pin, declared_source, read_lock, replacing_lock
from extinstall.model.spec import parse_spec
from extinstall.operations.project import project_packages
from extinstall.reporting import UsageError
from support.projects import write

CLEAN = """\
[tool.extinstall.packages.monai]
features = ["cuda-ext"]
version = "1.6.2"
build-options = ["--x"]
env = { MODE = "1" }
"""
COMMIT, SHA256 = "a" * 40, "b" * 64
PINS = {
    "monai": Pin({"version": "==1.6.2"}, "index", version="1.6.2", sha256=SHA256),
    "apex": Pin({}, "git", commit=COMMIT),
    "mine": Pin({"source": 'my "é" \\ 🙂'}, "folder"),
}


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)


def config(tmp_path, text):
    (tmp_path / "pyproject.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_config(tmp_path / "pyproject.toml")


def packages(tmp_path, text):
    return project_packages(config(tmp_path, f"[tool.extinstall.packages]\n{text}"))


def refusal(action, *arguments):
    with pytest.raises(UsageError) as caught:
        action(*arguments)
    return f"{caught.value.finding.message} {caught.value.finding.fix}"


def written(tmp_path, pins=PINS):
    with replacing_lock(tmp_path / "extinstall.lock", pins):
        return tmp_path / "extinstall.lock"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[tool", "\ufeff[tool"),
        ("\n", "\r\n"),
        ("cuda-ext", "cuda_ext"),
        ("cuda-ext", "--cuda_ext"),
        ("build-options", "build_options"),
        ("1.6.2", " v1.6.2\u00a0"),
        ("1.6.2", "==1.6.2"),
        ('"1" }', "1 }"),
    ],
)
def test_another_spelling_reads_as_the_clean_file(tmp_path, old, new):
    (read,) = config(tmp_path, CLEAN.replace(old, new)).packages

    assert (read.features, read.version, read.env) == (("cuda-ext",), "==1.6.2", {"MODE": "1"})
    assert (read,) == config(tmp_path, CLEAN).packages


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        (CLEAN.replace("features", "feature"), 2, "Did you mean features?"),
        (f'[tool.other]\nrev = "rev = 1"\n# rev = 2\n{CLEAN}rev = """\nx"""', 9, "Did you mean ref?"),
        ('[tool.extinstall]\n\npackages.apex = { ref = "x", "Source" = "y" }', 3, "Did you mean source?"),
        ("[package]\n[tool.extinstall.package.apex]\n[tool.extinstall.package.monai]", 2, "Did you mean packages?"),
        ("[tool.extinstall.apex]", 1, "[tool.extinstall.packages.NAME]"),
        ('[tool.extinstall]\npackages = ["apex"]', 2, "must be a table"),
        (CLEAN.replace("cuda-ext", "cuda-exe"), 2, "Did you mean cuda-ext?"),
        (CLEAN.replace('["cuda-ext"]', '"cuda-ext"'), 2, "must be a list"),
        (CLEAN.replace('"1.6.2"', "1.10"), 3, "in quotes"),
        (CLEAN.replace("1.6.2", "^1.6"), 3, "neither a version nor a range"),
        (CLEAN.replace('"1" }', "true }"), 5, "MODE"),
        (CLEAN + 'ref = "main"', 3, "version and ref"),
        (CLEAN + "build_options = []", 6, "twice"),
        (CLEAN + "[tool.extinstall.packages.MONAI]", 6, "one package"),
        ('[tool.extinstall.packages.apex]\nref = "--upload-pack=x"', 2, "not a commit"),
        ('[tool.extinstall.packages.apex]\nref = "ma\u200bin"', 2, "invisible"),
        ('[tool.extinstall.packages."../x"]', 1, "not a package's name"),
        ("[tool.extinstall.packages.apexx]", 1, "Did you mean apex?"),
        ('[tool.extinstall.packages.mine]\nsource = "gone"', 2, "does not exist"),
        ('[tool.extinstall.packages.mine]\nsource = "git+https://example.invalid/x@a"\nref = "b"', 2, "one of the two"),
        ("[tool.extinstall.packages.apex]\neditable = true", 2, "Only a folder"),
    ],
)
def test_a_mistake_gets_its_file_its_line_and_a_fix(tmp_path, text, line, said):
    text = refusal(lambda: project_packages(config(tmp_path, text.replace("\n", "\r\n"))))

    assert text.startswith(f"{tmp_path}/pyproject.toml:{line}: ")
    assert said in text


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN + "oops", "end of document"),
        (CLEAN.replace("version = ", "version =\u00a0"), "line 3, column 10), at a no-break space"),
        (CLEAN + "expect = " + "[" * 5000, "cannot be read"),
        ("#" * MAX_BYTES + "\n" + CLEAN, "limit of 1 MB"),
    ],
    ids=["utf-16", "syntax", "nbsp", "deep", "large"],
)
def test_a_file_that_cannot_be_read_is_never_taken_for_one_that_declares_nothing(tmp_path, content, said):
    assert said in refusal(config, tmp_path, content)
    assert said in refusal(find_config)


def test_a_project_without_a_file_is_told_that_an_empty_one_will_do(tmp_path):
    with pytest.raises(UsageError) as caught:
        require_project_file()
    assert "touch pyproject.toml" in caught.value.finding.fix and "[tool." not in caught.value.finding.fix

    (tmp_path / "pyproject.toml").touch()
    assert read_config(require_project_file()) is None


def test_only_sync_needs_a_config(tmp_path):
    assert "no pyproject.toml" in refusal(require_config)
    write(tmp_path, {"pyproject.toml": "[tool.extinstal.packages.apex]"})

    assert find_config() is None
    assert "Did you mean extinstall" in refusal(require_config)


@pytest.mark.parametrize(
    "source", ["git+https://example.invalid/a@b/x@main#subdirectory=y", "git@example.invalid:x@v1"]
)
def test_a_pin_replaces_the_ref_of_a_url_and_nothing_else(tmp_path, source):
    (package,) = packages(tmp_path, f'mine.source = "{source}"')

    was, now = package.spec.location, parse_spec(package.pinned(Pin({}, "git", COMMIT))).location

    assert (now.where, now.subdirectory, now.ref) == (was.where, was.subdirectory, COMMIT)


def test_a_pin_holds_while_the_same_source_is_declared(tmp_path):
    def accepts(keys, pin):
        return packages(tmp_path, f"monai = {{ {keys} }}")[0].accepts(pin)

    assert accepts('version = "1.6.2", features = ["cuda-ext"]', PINS["monai"])
    assert not accepts('version = ">=1.6"', PINS["monai"])
    assert not accepts('version = "1.6.2"', Pin({"version": "==1.6.2"}, "index", version="1.5.0", sha256=SHA256))
    assert not accepts(f'ref = "{"c" * 40}"', Pin({"ref": "c" * 40}, "git", COMMIT))
    assert not accepts("", Pin({}, "folder"))


def test_a_recipe_that_another_needs_is_pinned_too(tmp_path):
    recipe = 'format = 1\n{}\n[source]\nindex = "x"\n[features.cpp-ext]\nflag = "--x"\nmodules = ["x"]\n'
    files = {"top.toml": recipe.format('needs = ["base"]'), "base.toml": recipe.format("")}
    write(tmp_path / ".extinstall" / "recipes", files)

    assert [item.request.spec for item in packages(tmp_path, "top = {}")] == ["top", "base"]
    assert [item.request.spec for item in packages(tmp_path, 'top = {}\nbase.version = "3"')] == ["top", "base==3"]


def test_the_lock_is_the_same_in_any_order_and_reads_back_from_windows(tmp_path):
    text = written(tmp_path).read_text(encoding="utf-8")
    file = written(tmp_path, dict(reversed(PINS.items())))
    assert file.read_text(encoding="utf-8") == text

    file.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))

    assert read_lock(file) == PINS


def test_the_lock_holds_no_credentials(tmp_path):
    (package,) = packages(tmp_path, 'mine.source = "https://me:hunter2@example.invalid/x.tar.gz?token=hunter2"')

    file = written(tmp_path, {"mine": Pin(declared_source(package.declared), "archive", sha256=SHA256)})

    assert "hunter2" not in file.read_text()
    assert package.accepts(read_lock(file)["mine"])


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("format = 1", "format = 2", "Upgrade extinstall"),
        ("format = 1", "", "no format"),
        ("format = 1", "format = true", "no format"),
        ("[packages.apex]", "[package.apex]", "'package'"),
        (f'commit = "{COMMIT}"', "", "no valid 'commit'"),
        (COMMIT, "--upload-pack=x", "no valid 'commit'"),
        (SHA256, SHA256[1:], "no valid 'sha256'"),
        ('kind = "git"', 'kind = "folder"', "unknown key 'commit'"),
        ('kind = "git"', "kind = []", "no known kind"),
        ("declared = {}", "declared = 1", "no valid 'declared'"),
    ],
)
def test_a_damaged_lock_is_refused(tmp_path, old, new, said):
    file = written(tmp_path)
    file.write_text(file.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")

    assert said in refusal(read_lock, file)


def test_an_interrupted_sync_restores_the_lock_behind_its_link(tmp_path):
    real = written(tmp_path).rename(tmp_path / "shared.lock")
    real.chmod(0o664)
    (tmp_path / "extinstall.lock").symlink_to(real)

    with pytest.raises(KeyboardInterrupt), replacing_lock(tmp_path / "extinstall.lock", {}):
        assert read_lock(real) == {}
        raise KeyboardInterrupt

    assert (read_lock(real), real.stat().st_mode & 0o777) == (PINS, 0o664)
