"""Reads a results.json that the user names. It may have come from anywhere, so nothing in it is taken on trust."""

from __future__ import annotations

import dataclasses
import functools
import json
import math
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from orchestrator.analysis import regressions
from orchestrator.errors import InputError, Location
from orchestrator.evaluate import result_files
from orchestrator.places import PathLike
from orchestrator.results import VERSION, Results

_REMEDY = "Give the results.json that `matrix` or `merge` wrote, or its folder."


def file_of(typed: PathLike) -> Path:
    return path / result_files.RESULTS if (path := Path(typed)).is_dir() else path


def content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", _REMEDY, Location(path)) from error


def read(typed: PathLike) -> Results:
    return parse(content(path := file_of(typed)), path)


def parse(data: bytes, path: Path) -> Results:
    document = _document(data, path)
    try:
        results = _adapter().validate_python(document)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise InputError(f"these are not the results of a matrix ({cause})", _REMEDY, Location(path)) from None
    cells = {cell.id: cell for cell in results.cells}
    sides = {name for pair in results.comparisons for name in (pair.baseline, pair.candidate)}
    if len(cells) < len(results.cells) or not all(name in cells and cells[name].cost for name in sides):
        raise InputError("a cell is listed twice, or a comparison lacks one of its sides", _REMEDY, Location(path))
    pairs = zip(results.cells, document["cells"], strict=True)
    return dataclasses.replace(
        results, cells=tuple(cell if "check" in written else regressions.upgraded(cell) for cell, written in pairs)
    )


def _document(data: bytes, path: Path) -> Any:
    def finite(text: str) -> float:
        if not math.isfinite(value := float(text)):  # Nothing is greater than NaN, so any figure would pass a gate.
            raise ValueError(f"{text} is no figure")
        return value

    try:
        document = json.loads(data, parse_float=finite, parse_constant=finite)
    except (ValueError, RecursionError) as error:
        cause, line = (error.msg, error.lineno) if isinstance(error, json.JSONDecodeError) else (str(error), None)
        raise InputError(f"not valid JSON: {cause}", _REMEDY, Location(path, line)) from None
    if not isinstance(document, dict) or "cells" not in document:
        raise InputError("these are not the results of a matrix", _REMEDY, Location(path))
    if str(version := document.get("version", VERSION)) != str(VERSION):
        message = f"these results have format {version!r:.20}, and this version reads format {VERSION}"
        raise InputError(message, "Upgrade orchestrator.", Location(path))
    return document


@functools.cache
def _adapter() -> TypeAdapter[Results]:
    return TypeAdapter(Results)
