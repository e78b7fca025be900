"""The manual keeps up with the code."""

import ast
import re

import pytest

from extinstall.cli.arguments import parse
from extinstall.cli.options import COMMANDS
from extinstall.model.ports import RULES
from support import ROOT

SOURCE = ROOT / "src" / "extinstall"
REFERENCE = ROOT / "docs" / "reference"
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]


def text_of(path):
    return path.read_text(encoding="utf-8")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", text_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", text_of(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_pages_that_code_and_messages_name_exist():
    files = [path for top in ("src", "recipes", "scripts", "examples") for path in (ROOT / top).rglob("*")]
    texts = [text_of(path) for path in files if path.is_file() and path.suffix in ("", ".py", ".toml", ".yml")]
    named = {name for text in texts for name in re.findall(r"\bdocs/[\w/-]+\.md", text)}

    assert named and [name for name in named if not (ROOT / name).is_file()] == []


def test_each_page_is_in_a_table_of_contents():
    contents = [ROOT / "README.md", REFERENCE / "README.md", ROOT / "docs" / "development.md"]
    listed = {
        (page.parent / path).resolve()
        for page in contents
        for path in re.findall(r"\]\(([^)#]+)\)", " ".join(re.findall(r"^\|[^|]+", text_of(page), re.M)))
    }

    assert {page.resolve() for page in ROOT.glob("docs/**/*.md")} - listed == set()


def test_each_cause_code_has_one_entry():
    entries = re.findall(r"^\| `([\w-]+)` \|", text_of(REFERENCE / "causes.md"), re.M)
    trees = [ast.parse(text_of(path)) for path in SOURCE.rglob("*.py")]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    makers = {"Finding", "UsageError", "CannotBuild", "StepFailed"}
    calls = (node for node in nodes if isinstance(node, ast.Call) and getattr(node.func, "id", "") in makers)
    raised = {call.args[0].value for call in calls if call.args and isinstance(call.args[0], ast.Constant)}
    signatures = "".join(map(text_of, (SOURCE / "diagnose" / "signatures").glob("*.toml")))
    explained = set(re.findall(r"^\[causes\.([\w-]+)\]", signatures, re.M))
    named = {node.value for node in nodes if isinstance(node, ast.Constant)}

    assert sorted(entries) == sorted(set(entries))
    assert (raised | explained) - set(entries) == set()
    assert set(entries) - named - explained == set()


def test_each_command_and_option_is_in_the_reference():
    reference = text_of(REFERENCE / "commands.md") + text_of(REFERENCE / "pip.md")
    needs = {
        "run": ["--", "true"],
        "completion": ["bash"],
        **{name: ["x"] for name in ("uninstall", "install", "plan", "build", "fetch", "backend")},
    }
    options = {option for name in COMMANDS for option in parse([name, *needs.get(name, [])]).options}
    spelled_short = {"-h", "--help", "--verbose", "--quiet", "--editable", "--output"}

    assert [name for name in COMMANDS if f"`extinstall {name}" not in reference] == []
    assert {option for option in options if not re.search(rf"[` ]{option}\b", reference)} <= spelled_short


def test_each_porting_rule_is_listed():
    assert re.findall(r"^\| `(\w[\w-]*)` \|", text_of(REFERENCE / "porting.md"), re.M) == sorted(
        RULES, key=lambda name: bool(RULES[name].instead)
    )
