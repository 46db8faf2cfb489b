"""Reads files in the format of CMakePresets.json: ours, the user's and a revision's."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from orchestrator.errors import InputError, Location
from orchestrator.manifest.document import parse_json, read_bytes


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
        includes, entries = _parse(read_bytes(path), path, path.resolve().parent)
        for included in includes:
            yield from on_host(path.parent / included.removeprefix("${fileDir}/"), seen)
        yield from entries


def in_tree(read: Callable[[str], str | None], name: str, seen: set[str]) -> Iterator[Entry]:
    if name not in seen and (text := read(name)) is not None:
        seen.add(name)
        folder = posixpath.dirname(name)
        includes, entries = _parse(text.encode(), Path(f"executorch:{name}"), folder)
        for included in includes:
            start, rest = ("", included[13:]) if included.startswith("${sourceDir}/") else (folder, included)
            yield from in_tree(read, posixpath.normpath(posixpath.join(start, rest.removeprefix("${fileDir}/"))), seen)
        yield from entries


def _parse(data: bytes, path: Path, folder: Path | str) -> tuple[list[str], list[Entry]]:
    document = parse_json(data, path)
    file = document.validated(_File)
    entries = {}
    for index, declared in enumerate(file.presets):
        at = document.at("configurePresets", index, "name")
        if declared.name in entries:
            raise InputError(f"duplicate preset '{declared.name}'", "Rename or remove one of them.", at)
        entries[declared.name] = Entry(declared, at, folder)
    return file.include, list(entries.values())
