"""Reads the text files of an app's project."""

from __future__ import annotations

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError, Location

_MOST_BYTES = 16 << 20


def read_text(path: Path) -> str:
    at = Location(path)
    if not path.is_file():
        raise InputError("not a file" if path.exists() else "no such file", "Check the path.", at)
    if path.stat().st_size > _MOST_BYTES:
        raise InputError("this file is too large to be a list of dependencies", "Check the path.", at)
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError("this is not UTF-8 text; it may be UTF-16", "Save it as UTF-8.", at)
    return text


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"this is not valid TOML: {error}", "Fix it, or generate it again.", Location(path)) from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"this is not valid JSON: {error}", "Fix it, or generate it again.", Location(path)) from error


def table(document: Any, *keys: str) -> dict[str, Any]:
    """What lies under the keys, or nothing if that is no mapping."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def items(document: Any, key: str) -> list[Any]:
    """What lies under the key, or nothing if that is no list."""
    found = table(document).get(key)
    return found if isinstance(found, list) else []


def line_of(path: Path, pattern: str, after: str = "") -> Location:
    """The first line that matches, from the first that matches `after`. TOML and JSON readers keep no lines."""
    has_begun = False
    for number, line in enumerate(read_text(path).split("\n"), 1):
        has_begun = has_begun or bool(re.search(after, line))
        if has_begun and re.search(pattern, line, re.IGNORECASE):
            return Location(path, number)
    return Location(path)
