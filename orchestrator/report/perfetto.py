"""One cell's median inference as a trace that Perfetto opens, in Chrome's JSON format, nested by module."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from orchestrator.analysis import modules, tables
from orchestrator.report import locations
from orchestrator.results import CellResult, Cost, Operator

FILE = "perfetto.json"
_TRACK = {"pid": 1, "tid": 1}
_DETAILS = ("module", "source", "op", "attribution", "macs", "bytes", "sme_instructions", "delegated")


def render(cell: CellResult) -> str:
    """The rows lie end to end in the order in which they ran, with the overhead last. So they add up to the cost."""
    cost = cell.cost
    assert cost
    scale = "" if cost.unit == "ms" else ", each drawn as one microsecond"
    names = {"process_name": cell.id, "thread_name": tables.measure(cost) + scale}
    labels = [{"ph": "M", "name": kind, "args": {"name": name}} for kind, name in names.items()]
    events = (json.dumps(event | _TRACK) for event in (*labels, *_slices(cell, cost)))
    return '{"traceEvents": [\n' + ",\n".join(events) + "\n]}\n"


def _slices(cell: CellResult, cost: Cost) -> Iterator[dict[str, Any]]:
    """Each has a beginning and an end, since rounding could make a slice with a duration outlast its parent."""
    microseconds = 1000 if cost.unit == "ms" else 1
    spent: float = 0
    stack: list[str] = []

    def event(phase: str, **more: object) -> dict[str, Any]:
        return {"ph": phase, "ts": round(spent * microseconds, 3), **more}

    yield event("B", name="inference", cat="inference", args={tables.measure(cost): cost.median})
    for row in cell.operators:
        wanted = modules.lineage(modules.module_of(row)) if cell.modules else []
        while stack != wanted[: len(stack)]:
            stack.pop()
            yield event("E")
        for name in wanted[len(stack) :]:
            stack.append(name)
            yield event("B", name=name, cat="module")
        yield event("B", name=locations.of_row(row) or row.name, cat=row.category, args=_details(row, cost))
        spent += max(row.cost, 0)  # A coarse clock can leave a remainder below zero.
        yield event("E")
    yield from (event("E") for _ in stack)
    spent = max(spent, cost.median)  # A runner may give a total and no rows.
    yield event("E")


def _details(row: Operator, cost: Cost) -> dict[str, object]:
    details: dict[str, object] = {
        "name": row.name,
        tables.measure(cost): row.cost,
        "kernels": " ".join(row.kernels) or None,
    }
    details |= {name: getattr(row, name) for name in _DETAILS}
    return {name: value for name, value in details.items() if value is not None}
