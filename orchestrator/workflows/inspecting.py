"""`inspect`: what a file is and holds, with no engine and no torch."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

from orchestrator import digests, places
from orchestrator.analysis import operators
from orchestrator.formats import identify, pte
from orchestrator.store.local import Store


def inspect(path: Path) -> dict[str, Any]:
    kind = identify.identify(path)
    facts: dict[str, Any] = {
        "format": kind,
        "description": identify.DESCRIPTIONS[kind],
        "size": path.stat().st_size,
        "sha256": digests.of_file(path),
    }
    if kind == "pte":
        facts |= {"commits": Store(places.home() / "store").origins(facts["sha256"]), **_program(path)}
    elif kind == "bpte":
        bundle = identify.read_bundle(path)
        facts |= {"backends": bundle.program.backends, "operators": bundle.program.operators, "cases": bundle.cases}
    elif kind == "etdump":
        facts |= _trace(path)
    elif kind == "etrecord":
        facts["members"] = identify.zip_members(path)
    return facts


def _program(path: Path) -> dict[str, Any]:
    program = identify.read_pte(path)
    methods = [
        {
            "name": method.name,
            "inputs": [_described(value) for value in method.inputs],
            "outputs": [_described(value) for value in method.outputs],
            "delegates": len(method.delegates),
            "planned_bytes": method.planned_bytes,
        }
        for method in program.methods
    ]
    return {"backends": program.backends, "operators": program.operators, "methods": methods}


def _described(value: pte.Value) -> str:
    if value.kind != "tensor":
        return value.kind
    layout = "" if list(value.dim_order) == sorted(value.dim_order) else f" in order {list(value.dim_order)}"
    return f"{value.dtype}{list(value.shape)}{layout}"


def _trace(path: Path) -> dict[str, Any]:
    trace = identify.read_etdump(path)
    ticks: Counter[str] = Counter()
    for row in operators.rows(trace.inferences[-1]) if trace.inferences else ():
        ticks[row.name] += row.ticks
    return {
        "inferences": len(trace.inferences),
        "events": sum(len(block.events) for block in trace.blocks),
        "unit": "ticks; the file does not say of what (ns on Linux, 1,000 an instruction on target qemu)",
        "last_inference": dict(ticks),
    }
