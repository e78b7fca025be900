"""The shipped schema of the JSON output, closed so that a key which it lacks fails a test."""

import json
from functools import lru_cache
from pathlib import Path

from jsonschema import Draft202012Validator

import extinstall

SCHEMA = json.loads(Path(extinstall.__file__).with_name("schema.json").read_text(encoding="utf-8"))


def _closed(node):
    if not isinstance(node, dict):
        return node
    closed = {"additionalProperties": False} if node.get("type") == "object" else {}
    return {**closed, **{key: _closed(value) for key, value in node.items()}}


@lru_cache(maxsize=None)
def _validator():
    return Draft202012Validator(_closed(SCHEMA))


def faults_in(document):
    return [f"{error.json_path}: {error.message}" for error in _validator().iter_errors(document)]
