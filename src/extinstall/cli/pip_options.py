"""The options of `pip install` that extinstall takes as well. docs/reference/pip.md says what each does here."""

from __future__ import annotations

import re
from argparse import SUPPRESS, Action, ArgumentParser, ArgumentTypeError, Namespace
from functools import partial
from typing import Any, Iterator, Sequence

from extinstall.model.request import with_pip_setting

#: The options whose value is often a flag itself, which argparse would take for the next option.
_TAKE_A_FLAG = ("-C", "--config-settings", "--config-setting", "--global-option", "--install-option", "--build-option")
_WITHOUT_EFFECT = (
    *("--disable-pip-version-check", "--no-input", "--no-color", "--no-clean", "--no-python-version-warning"),
    *("--no-warn-script-location", "--no-warn-conflicts", "--use-pep517", "--no-use-pep517", "--compile"),
)
_WITHOUT_EFFECT_WITH_A_VALUE = ("--progress-bar", "--root-user-action", "--use-feature", "--exists-action")
_OTHER_PLATFORM = "extinstall builds for the Python that --python names, on this machine."
#: The options of pip that would be wrong to ignore, with what to do instead.
REFUSED = {
    **dict.fromkeys(("-t", "--target", "--root"), "Use --prefix DIR, or make a wheel with `extinstall build`."),
    **dict.fromkeys(("--platform", "--python-version", "--implementation", "--abi"), _OTHER_PLATFORM),
    "--cache-dir": "Set EXTINSTALL_CACHE_DIR.",
    "--report": "Use --json.",
    "--log": "Each build has a log in the cache, and its path is shown.",
}


class _Setting(Action):
    """Keeps an option in `pip_settings`, under the name that pip's configuration has for it."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, value: Any, option: str | None = None) -> None:
        name = next(word[2:] for word in self.option_strings if word.startswith("--")).replace("-for", "")
        namespace.pip_settings = with_pip_setting(namespace.pip_settings, name, self.const or value)


def add_index_options(parser: ArgumentParser) -> None:
    """The options that say where packages come from. They go over pip's configuration."""
    add = parser.add_argument_group("pip's options for the index").add_argument
    setting = partial(add, action=_Setting, dest="pip_settings", default={})
    switch = partial(setting, nargs=0, const="1")
    setting("-i", "--index-url", type=_url, metavar="URL", help="the package index")
    setting("--extra-index-url", type=_url, metavar="URL", help="one more index; repeatable")
    setting("-f", "--find-links", type=_url, metavar="URL", help="a folder or a page with packages; repeatable")
    add(
        *("-c", "--constraint", "--constraints"),
        dest="constraint_files",
        action="append",
        default=[],
        metavar="FILE",
        help="keep to the versions in this file; repeatable",
    )
    switch("--no-index", help="look only in --find-links")
    switch("--pre", help="take pre-releases too")
    switch("--prefer-binary", help=SUPPRESS)
    for name in ("--only-binary", "--trusted-host", "--cert", "--client-cert", "--proxy", "--retries"):
        setting(name, help=SUPPRESS)
    setting("--timeout", "--default-timeout", help=SUPPRESS)
    setting("--no-binary-for", help=SUPPRESS)  # pip's --no-binary with its value, as `respelled` writes it.
    switch("--no-build-isolation", help=SUPPRESS)


def add_install_options(parser: ArgumentParser) -> None:
    """The options that say what to install, and how to build it."""
    add = parser.add_argument_group("pip's options for the packages").add_argument
    files = partial(add, action="append", default=[], metavar="FILE")
    files("-r", "--requirement", "--requirements", dest="requirement_files", help="take the packages of this file too")
    add("--require-hashes", action="store_true", help=SUPPRESS)
    add("--src", metavar="DIR", help="where -e git+URL clones to (default: src, in a venv that of the venv)")
    setting = partial(add, dest="config_settings", action="append", default=[])
    setting("-C", "--config-settings", type=_key_and_value, metavar="K=V", help="a setting for the build backend")
    setting("--config-setting", type=_key_and_value, help=SUPPRESS)
    setting("--global-option", type=_flag_as_setting, metavar="FLAG", help="a flag for setup.py, or a recipe's feature")
    setting("--install-option", type=_flag_as_setting, help=SUPPRESS)
    add("-U", "--upgrade", action="store_true", help="take the newest version, even if another is installed")
    add("--force-reinstall", "-I", "--ignore-installed", dest="force", action="store_true", help="the same as --force")
    add("--no-cache-dir", dest="no_cache", action="store_true", help="the same as --no-cache")
    add("--no-dependencies", dest="no_deps", action="store_true", help=SUPPRESS)
    add("--upgrade-strategy", choices=["only-if-needed"], help=SUPPRESS)
    add(*_WITHOUT_EFFECT, dest="without_effect", action="store_true", help=SUPPRESS)
    add(*_WITHOUT_EFFECT_WITH_A_VALUE, dest="without_effect", help=SUPPRESS)


def respelled(words: Sequence[str]) -> Iterator[str]:
    """The words, with each form that pip takes and argparse would misread written in another way."""
    remaining = list(words)
    while remaining:
        word = remaining.pop(0)
        if word in _TAKE_A_FLAG and remaining:
            yield f"{'--config-settings' if word == '-C' else word}={remaining.pop(0)}"
        elif word.startswith("-C") and word != "-C":
            yield f"--config-settings={word[2:]}"
        elif word.startswith("--no-binary="):
            yield word.replace("=", "-for=", 1)
        elif word == "--no-binary" and remaining and _is_list_of_packages(remaining[0], words):
            yield f"--no-binary-for={remaining.pop(0)}"
        elif folder := re.fullmatch(r"(?:--editable=|-e(?=[./~]|git\+))(.+)", word):
            yield from ("-e", folder[1])
        else:
            yield word


def _is_list_of_packages(word: str, words: Sequence[str]) -> bool:
    """Whether the word after --no-binary is pip's value for it. Ours has none, so it may be a target instead."""
    names = [re.split(r"[\[<>=!~ @]", item)[0].lower().replace("_", "-") for item in (word, *words)]
    return bool(re.fullmatch(r":all:|:none:|[\w.-]+(,[\w.:-]+)+", word)) or (
        bool(re.fullmatch(r"\w[\w.-]*", word)) and names.count(names[0]) > 2
    )


def _url(text: str) -> str:
    from extinstall._util.network import as_url

    if not text:
        raise ArgumentTypeError("it is empty")
    return as_url(text)


def _key_and_value(text: str) -> str:
    if not re.match("[^=]+=", text):
        raise ArgumentTypeError(f"'{text}' is not KEY=VALUE")
    return text


def _flag_as_setting(flag: str) -> str:
    return f"--global-option={flag}"
