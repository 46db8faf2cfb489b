"""Turns pydantic's list of complaints into the one that a person should read."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ValidationError

from orchestrator.errors import suggest

_EXPECTED = {
    "dict_type": "a mapping of `key: value` lines",
    "model_type": "a mapping of `key: value` lines",
    "list_type": "a list",
    "string_type": "one piece of text",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "float_type": "a number",
    "float_parsing": "a number",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
}


class Refusal(ValueError):
    """Raised by a validator that knows the remedy."""

    def __init__(self, message: str, remedy: str) -> None:
        super().__init__(message)
        self.remedy = remedy


def explain(error: ValidationError, model: type[BaseModel]) -> tuple[list[str | int], str, str]:
    """The keys that lead to the fault, its cause and its remedy."""
    # A misspelt key also makes the right one missing. The misspelling is the news.
    detail = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    keys = [key for key in detail["loc"] if key != "[key]"]
    kind, given, context = detail["type"], detail["input"], detail.get("ctx", {})
    subject = ".".join(map(str, keys)) or "the file"
    parent = ".".join(map(str, keys[:-1])) or "the file"

    if kind == "extra_forbidden":
        known = _keys_under(model.model_json_schema(), keys[:-1])
        return keys, f"unknown key '{keys[-1]}' in {parent}", suggest(str(keys[-1]), known)
    if kind == "missing":
        return keys, f"{parent} has no '{keys[-1]}'", f"Add `{keys[-1]}:`."
    if isinstance(refusal := context.get("error"), Refusal):
        return keys, f"{subject}: {refusal}", refusal.remedy
    if given is None or kind == "too_short":
        return keys, f"{subject} is empty", "Give it a value, or remove it."
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"])
        return keys, f"{subject} cannot be '{given}'", suggest(str(given), choices)
    shown = f"'{given[:60]}'" if isinstance(given, str) else f"a {'list' if type(given) is list else 'mapping'}"
    remedy = f"Write {_EXPECTED[kind]}." if kind in _EXPECTED else detail["msg"].replace("Input", "It") + "."
    return keys, f"{subject} cannot be {shown}", remedy


def _keys_under(schema: dict[str, Any], keys: Sequence[str | int]) -> list[str]:
    def resolve(node: dict[str, Any]) -> dict[str, Any]:
        if "$ref" in node:
            return resolve(schema["$defs"][node["$ref"].rpartition("/")[2]])
        return resolve(node["anyOf"][0]) if "anyOf" in node else node

    node = resolve(schema)
    for key in keys:
        node = resolve(node.get("properties", {}).get(key) or node.get("items") or node["additionalProperties"])
    return list(node["properties"])
