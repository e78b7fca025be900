"""Write a signature's message and fix for the reader of one log: for their platform, and with their package."""

from __future__ import annotations

import re
import shlex
import string
import sys
from dataclasses import dataclass
from typing import Collection, Mapping

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from extinstall.diagnose.logs.scan import Hit, shown
from extinstall.diagnose.logs.signatures import Texts, catalogue
from extinstall.diagnose.projects import name_like
from extinstall.diagnose.subject import Subject
from extinstall.model.recipe import with_needs

_SYSTEMS = ("windows", "macos", "linux")
_HOSTS = {"win32": "windows", "darwin": "macos"}


@dataclass(frozen=True)
class Reader:
    #: What is true of them: the log's facts, their system, and "extinstall" if it can build for them.
    traits: frozenset[str]
    #: The words that fill each field of a text. A fix quotes each word for the reader's shell.
    values: Mapping[str, tuple[str, ...]]
    #: The texts that fill the other fields.
    phrases: Mapping[str, Texts]

    def message(self, text: str) -> str:
        return self._fill(text, quoted=False) or text

    def fix(self, texts: Texts) -> str:
        return self._choose(texts, quoted=True) or ""

    def _choose(self, texts: Texts, quoted: bool) -> str | None:
        """The first text that is for this reader, and whose fields can all be filled."""
        filled = (self._fill(text, quoted) for trait in texts if trait in self.traits for text in texts[trait])
        return next((text for text in filled if text is not None), None)

    def _fill(self, text: str, quoted: bool) -> str | None:
        fields = {name: self._field(name, quoted) for _, name, _, _ in string.Formatter().parse(text) if name}
        return None if None in fields.values() else text.format_map(fields)

    def _field(self, name: str, quoted: bool) -> str | None:
        if name in self.values:
            return " ".join(self._quote(word) if quoted else word for word in map(shown, self.values[name]))
        return self._choose(self.phrases.get(name, {}), quoted)

    def _quote(self, word: str) -> str:
        if "windows" not in self.traits:
            return shlex.quote(word)
        return word if re.fullmatch(r"[\w@+=:./\\-]+", word) else '"{}"'.format(re.sub('["%$`]', "", word))


def reader_of(hit: Hit, subject: Subject, facts: Mapping[str, Hit], known: Collection[str]) -> Reader:
    """The reader of a log. If the log does not show a system, it is taken to be from this one."""
    systems = (name for name in _SYSTEMS if name in facts)
    system = "linux" if "own" in known else next(systems, _HOSTS.get(sys.platform, "linux"))
    traits, phrases = {system, "any"}, dict(catalogue().phrases)
    if "own" not in known:  # The other traits are about how the reader ran pip.
        traits.update(name for name in facts if name not in _SYSTEMS)
        if system == "linux" and traits.isdisjoint({"rocm", "old-python", "old-cuda"}):
            traits.add("extinstall")
        if subject.project:
            traits.add("extension")
        if subject.project and not subject.location:
            traits.update(
                ["prebuilt"] if subject.project.prebuilt else [], ["vendored"] if subject.project.copy else []
            )
            phrases["its-install"] = catalogue().installs.get(subject.project.name, {})
    found = {name: value for item in (*facts.values(), hit) for name, value in item.values.items()}
    words = {name: (value,) for name, value in {**found, **_looked_up(found)}.items()}
    return Reader(frozenset(traits), {**words, **_about(subject, system)}, phrases)


def _about(subject: Subject, system: str) -> dict[str, tuple[str, ...]]:
    """The fields that name the package. `target` is what extinstall takes for it, and `source` what pip takes."""
    project, recipe = subject.project, subject.project and subject.project.recipe
    release = subject.release if not project or project.index else None  # Else the index has a namesake.
    source = subject.location or release or (project and (project.index or project.repository))
    flags = (f"--{project.feature.name}",) if project and project.feature else ()
    edit = ("-e",) if subject.editable else ()
    values = {"name": (project.name if project else subject.name or "").partition(".")[0], "source": source}
    values["label"] = values["name"]
    values["folder"] = subject.location if "://" not in (subject.location or "://") else None
    values["repository"] = project and project.repository
    values["index_name"] = project and project.index
    values["homepage"] = re.sub(r"^git\+|\.git\b.*", "", values["repository"] or "")
    values["checkout"] = subject.location if subject.editable else None
    values["respelled"] = None if project else name_like(subject.name or "")
    words: dict[str, tuple[str, ...]] = {name: (value,) for name, value in values.items() if value}
    if source:
        words["source"] = (*edit, source)
        words["target"] = (*edit, source, *flags)
    if project and project.copy:
        words["copy"] = project.copy
    if project and recipe:
        words["recipe"] = (recipe.name, *flags)
        words["distributions"] = recipe.distributions
        if not subject.location:
            words["target"] = (recipe.name + re.sub(r"^[\w.-]+", "", release or ""), *flags)
        if recipe.revisions:
            words["suited_revision"] = words["recipe"]
        asked = [item.name for item in recipe.features.values() if item.default or item is project.feature]
        features = with_needs(asked, recipe.features)
        switches = {name: value for item in features for name, value in item.env.items()}
        if switches and system != "macos":
            words["switches"] = tuple(f"{name}={value}" for name, value in switches.items())
    if "target" in words:
        words["known_target"] = words["target"]
    return words


def _looked_up(found: Mapping[str, str]) -> dict[str, str]:
    """The fields that follow from what a pattern matched."""
    values = {}
    if "module" in found:
        top = found["module"].partition(".")[0]
        values["distribution"] = catalogue().distributions.get(top, top)
    for field, lookup in catalogue().lookups.items():
        key = ".".join(found[group] for group in lookup["groups"] if group in found)
        for value, pattern in lookup["values"].items():
            if re.match(pattern, key, re.I):
                values.setdefault(field, value)
    if "requirement" in found and (nearest := _nearest_release(found["requirement"], found.get("versions", ""))):
        values["nearest"] = nearest
    return values


def _nearest_release(requirement: str, listed: str) -> str | None:
    """For `name==VERSION`, the last post-release of that version or else the next one up, of those that pip lists."""
    try:
        parsed = Requirement(requirement)
        (wanted,) = (Version(item.version) for item in parsed.specifier if item.operator == "==")
        versions = sorted(map(Version, re.findall(r"\d[^\s,]*", listed)))
    except (InvalidRequirement, InvalidVersion, ValueError):
        return None
    same = [version for version in versions if version.base_version == wanted.base_version]
    choices = [*reversed(same), *(version for version in versions if version > wanted)]
    return f"{parsed.name}=={choices[0]}" if choices else None
