"""Check a parsed TOML or JSON document with voluptuous, and word each mistake for the person who wrote the file."""

from __future__ import annotations

import re
from typing import Any, Callable, Collection, Mapping, NoReturn

import voluptuous

from extinstall.reporting import suggest


class SchemaError(ValueError):
    """The first mistake in a document. `problem` completes a sentence that starts with the key."""

    def __init__(self, error: voluptuous.Invalid) -> None:
        self.keys = [str(key) for key in error.path if not isinstance(key, int)]
        self.problem = error.msg
        #: If the last key is unknown, the keys that its table may have.
        self.known = error.known if isinstance(error, _UnknownKey) else None
        where = ".".join(self.keys)
        text = f"unknown key {where}. {suggest(self.keys[-1], self.known)}" if self.known else f"{where} {self.problem}"
        super().__init__(text.strip())


class _UnknownKey(voluptuous.Invalid):
    known: list[str]


def validate(schema: voluptuous.Schema, document: object) -> Any:
    """Check `document`, and return it as the schema converts it. Raises `SchemaError`."""
    try:
        return schema(document)
    except voluptuous.MultipleInvalid as invalid:
        raise SchemaError(invalid.errors[0]) from None


def table(
    keys: Mapping[str, Any], required: Collection[str] = (), make: Callable[..., Any] = dict
) -> voluptuous.Schema:
    """A table with only these keys. Its values become keyword arguments of `make`, with `_` for each `-`."""

    def unknown(value: object) -> NoReturn:
        error = _UnknownKey("is not a known key")
        error.known = list(keys)
        raise error

    marked = {voluptuous.Required(key, "is missing") if key in required else key: rule for key, rule in keys.items()}
    return voluptuous.Schema(
        voluptuous.All(
            of_type(dict, "a table"),
            {**marked, str: unknown},
            lambda values: make(**{key.replace("-", "_"): value for key, value in values.items()}),
        )
    )


def list_of(rule: Any) -> Any:
    """A list whose items follow `rule`. It becomes a tuple."""
    return voluptuous.All(of_type(list, "a list"), [rule], voluptuous.Coerce(tuple))


def mapping_of(key_rule: Any, value_rule: Any) -> Any:
    """A table whose keys the user chooses."""
    return voluptuous.All(of_type(dict, "a table"), {key_rule: value_rule})


def check(holds: Callable[[Any], object], problem: str) -> Callable[[Any], Any]:
    """A rule from a predicate. `problem` may show the value as `{}`."""

    def rule(value: Any) -> Any:
        if not holds(value):
            raise voluptuous.Invalid(problem.format(value))
        return value

    return rule


def of_type(kind: type, what: str) -> Callable[[Any], Any]:
    return check(lambda value: type(value) is kind, f"must be {what}")


def matching(pattern: str, what: str) -> Any:
    """A string that matches this regular expression as a whole."""
    return voluptuous.All(TEXT, check(lambda text: re.fullmatch(pattern, text), f"holds '{{}}', which is not {what}"))


def parsed_by(parser: Callable[[str], object]) -> Any:
    """A string for which `parser` raises no ValueError. It stays a string."""

    def rule(text: str) -> str:
        try:
            parser(text)
        except ValueError as error:
            raise voluptuous.Invalid(f"holds '{text}': {str(error).splitlines()[0]}") from error
        return text

    return voluptuous.All(TEXT, rule)


TEXT = of_type(str, "a string, in quotes")
SWITCH = of_type(bool, "true or false, without quotes")
MODULE = matching(r"\w+(\.\w+)*", "a module's name")
VARIABLE = matching(r"\w+", "a variable's name")
