"""Results as a shared cache may hold them: the figures, with no sample's name and nothing that a model said."""

from __future__ import annotations

import json
from typing import Any

# Any other field of a cell that holds text stays behind, so a new one is private until it is listed here.
_PUBLIC = frozenset(
    {
        *("id", "revision", "commit", "model", "export", "experiment", "status", "directory", "mode", "target"),
        *("pte", "weights", "runner", "torch", "device", "host", "npu", "check", "score", "cost", "footprint"),
        *("kernels", "operators", "delegation", "arenas", "on_cpu", "advice"),
    }
)
_PRIVATE_FIGURES = ("outputs",)


def shareable(content: bytes) -> bytes:
    """From one results.json to another, which is enough for a gate and a bisect."""
    document = json.loads(content)
    cells = [_cell(cell) for cell in document["cells"]]
    return json.dumps(document | {"cells": cells, "gate": None}, indent=1).encode() + b"\n"


def _cell(cell: dict[str, Any]) -> dict[str, Any]:
    """A gate counts the cases, so each stays, without its name."""
    cases = [
        {name: None if _holds_text(value) else value for name, value in case.items()}
        | {"name": "", "method": case["method"]}
        for case in cell.get("cases", ())
    ]
    return {name: value for name, value in cell.items() if _is_public(name, value)} | {"cases": cases}


def _is_public(name: str, value: object) -> bool:
    return name in _PUBLIC or not (name in _PRIVATE_FIGURES or _holds_text(value))


def _holds_text(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_text, value.values()))
    if isinstance(value, list):
        return any(map(_holds_text, value))
    return isinstance(value, str)
