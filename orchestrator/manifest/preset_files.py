"""Reads files in the format of CMakePresets.json: ours, the user's and a revision's."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from orchestrator.errors import InputError, Location
from orchestrator.manifest.document import Document, parse_yaml, read_text


class Declared(BaseModel):
    name: str
    hidden: bool = False
    inherits: Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)] = Field(default=[])
    generator: str | None = None
    toolchain_file: str | None = Field(default=None, alias="toolchainFile")
    variables: dict[
        str, Annotated[str | None, BeforeValidator(lambda v: v.get("value") if isinstance(v, dict) else v)]
    ] = Field(default={}, alias="cacheVariables")
    environment: dict[str, str | None] = Field(default={})
    condition: Any = None


class _File(BaseModel):
    include: list[str] = Field(default=[])
    presets: list[Declared] = Field(default=[], alias="configurePresets")


@dataclass(frozen=True)
class Entry:
    """`folder` is that of its file: on this host, or as text relative to the tree for a revision's own."""

    declared: Declared
    at: Location
    folder: Path | str


def on_host(path: Path, seen: set[Path]) -> Iterator[Entry]:
    """The presets of the files that it includes, then its own."""
    if path.resolve() not in seen:
        seen.add(path.resolve())
        includes, entries = _parse(read_text(path), path, path.resolve().parent)
        for included in includes:
            yield from on_host(path.parent / included.removeprefix("${fileDir}/"), seen)
        yield from entries


def in_tree(read: Callable[[str], str | None], name: str, seen: set[str]) -> Iterator[Entry]:
    if name not in seen and (text := read(name)) is not None:
        seen.add(name)
        folder = posixpath.dirname(name)
        includes, entries = _parse(text, Path(f"executorch:{name}"), folder)
        for each in includes:
            start, rest = ("", each[13:]) if each.startswith("${sourceDir}/") else (folder, each)
            yield from in_tree(read, posixpath.normpath(posixpath.join(start, rest.removeprefix("${fileDir}/"))), seen)
        yield from entries


def _parse(text: str, path: Path, folder: Path | str) -> tuple[list[str], list[Entry]]:
    document = parse_json(text, path)
    file, entries = document.validated(_File), {}
    for index, declared in enumerate(file.presets):
        at = document.at("configurePresets", index, "name")
        if declared.name in entries:
            raise InputError(f"duplicate preset '{declared.name}'", "Rename or remove one of them.", at)
        entries[declared.name] = Entry(declared, at, folder)
    return file.include, list(entries.values())


def parse_json(text: str, path: Path) -> Document:
    """Every scalar is text, as in a manifest."""
    try:
        data: Any = json.loads(text, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        at = Location(path, error.lineno)
        raise InputError(
            f"not valid JSON: {error.msg}", "JSON allows no comment, and no comma before a closing bracket.", at
        ) from error
    except RecursionError as error:
        raise InputError("nested too deep", "Flatten it.", Location(path)) from error
    # JSON is YAML but for tabs and surrogate escapes, and the YAML reader knows lines and duplicate keys.
    lines = parse_yaml(text.replace("\t", " ").replace("\\u", "u"), path).lines
    return Document(path, _as_text(data), lines)


def _as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_text(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_as_text(each) for each in value]
    return str(value).upper() if isinstance(value, bool) else value
