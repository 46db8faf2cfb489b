"""CMake configure presets, resolved to the variables that they set."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from orchestrator import places
from orchestrator.errors import InputError, Location, suggest
from orchestrator.manifest.document import Document, parse_yaml, read_text

_TRUE = {"ON", "1", "YES", "TRUE", "Y"}
_FALSE = {"OFF", "0", "NO", "FALSE", "N", "IGNORE", "NOTFOUND", ""}


class _Declared(BaseModel):
    name: str
    hidden: bool = False
    inherits: Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)] = Field(default=[])
    toolchain_file: str | None = Field(default=None, alias="toolchainFile")
    variables: dict[
        str, Annotated[str | None, BeforeValidator(lambda v: v.get("value") if isinstance(v, dict) else v)]
    ] = Field(default={}, alias="cacheVariables")


class _File(BaseModel):
    include: list[str] = Field(default=[])
    presets: list[_Declared] = Field(default=[], alias="configurePresets")


@dataclass(frozen=True)
class Preset:
    name: str
    variables: Mapping[str, str]


def switch(value: str) -> bool | None:
    """A value as CMake's `if()` reads it, or None if it is no boolean."""
    return True if value.upper() in _TRUE else False if value.upper() in _FALSE else None


class Presets:
    """Ours, then the user's files in order. A later file's preset replaces an earlier one of that name."""

    def __init__(self, user_files: Iterable[Path] = ()) -> None:
        self._declared: dict[str, tuple[_Declared, Location]] = {}
        self._resolved: dict[str, dict[str, str | None]] = {}
        self._read: set[Path] = set()
        for path in [*sorted(places.shipped("presets").glob("*.json")), *user_files]:
            self._add(path)

    def resolve(self, name: str, overrides: Mapping[str, str], at: Location) -> Preset:
        usable = [each for each, (declared, _) in self._declared.items() if not declared.hidden]
        if name not in usable:
            raise InputError(f"unknown preset '{name}'", suggest(name, usable), at)
        variables = {key: value for key, value in self._variables(name, ()).items() if value is not None}
        return Preset(name, variables | dict(overrides))

    def _add(self, path: Path) -> None:
        if path.resolve() in self._read:
            return
        self._read.add(path.resolve())
        document = _read_json(path)
        file = document.validated(_File)
        for included in file.include:
            self._add(path.parent / included)
        seen: set[str] = set()
        for index, declared in enumerate(file.presets):
            at = document.at("configurePresets", index, "name")
            if declared.name in seen:
                raise InputError(f"duplicate preset '{declared.name}'", "Rename or remove one of them.", at)
            seen.add(declared.name)
            self._declared[declared.name] = (declared, at)

    def _variables(self, name: str, descendants: tuple[str, ...]) -> dict[str, str | None]:
        if name in self._resolved:
            return self._resolved[name]
        declared, at = self._declared[name]
        if name in descendants:
            cycle = " -> ".join((*descendants[descendants.index(name) :], name))
            raise InputError(f"presets inherit in a cycle: {cycle}", "Remove one `inherits`.", at)
        variables: dict[str, str | None] = {}
        for parent in reversed(declared.inherits):  # In CMake, the first parent wins.
            if parent not in self._declared:
                raise InputError(f"'{name}' inherits unknown '{parent}'", suggest(parent, self._declared), at)
            variables |= self._variables(parent, (*descendants, name))
        variables |= declared.variables
        if declared.toolchain_file:
            variables["CMAKE_TOOLCHAIN_FILE"] = declared.toolchain_file
        self._resolved[name] = variables
        return variables


def _read_json(path: Path) -> Document:
    text = read_text(path)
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
