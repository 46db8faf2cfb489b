"""A run as the history keeps it: two lines of JSON. `history` reads only the first, and `diff` the second.

The second is results with only the fields that are listed here, so a new field stays out until it is added.
"""

from __future__ import annotations

import dataclasses
import functools
import json
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from orchestrator import digests
from orchestrator.analysis import metrics, movement
from orchestrator.ci import results_file
from orchestrator.history import inputs
from orchestrator.results import Artifact, CellName, CellResult, Operator, Results, Runner
from orchestrator.results.recorded import RecordedCell, RecordedCost, RecordedRun

File = TypeVar("File", Artifact, Runner)

_AS_THEY_ARE = (
    *(field.name for field in dataclasses.fields(CellName)),
    *("status", "check", "raised_tolerance", "max_error", "score", "device", "host", "peak_memory", "footprint"),
    *("reason", "uncommitted"),
)


def reduced(results: Results) -> Results:
    """All that `diff` needs. A cell has one operator row for each module, with that module's own cost."""
    return Results(
        cells=tuple(map(_reduced_cell, results.cells)),
        comparisons=(),
        steps=(),
        directory="",
        run=results.run,
        project_commit=results.project_commit,
        project_dirty=results.project_dirty,
        project_branch=results.project_branch,
        inputs=results.inputs,
    )


def shareable(results: Results) -> Results:
    """Of reduced results, what may leave this machine. A reason may name a sample or quote the source."""
    cells = tuple(dataclasses.replace(cell, reason=None, uncommitted=()) for cell in results.cells)
    return dataclasses.replace(results, cells=cells, inputs=results.inputs and inputs.without_private(results.inputs))


def dumps(results: Results, time: datetime) -> bytes:
    """Of reduced results that have their `run`."""
    assert results.run
    settings = _settings_hashes(results)
    summary = RecordedRun(
        id=results.run,
        time=time.isoformat(timespec="seconds"),
        project_commit=results.project_commit,
        project_dirty=results.project_dirty,
        project_branch=results.project_branch,
        cells=tuple(_summary(cell, settings.get(cell.id)) for cell in results.cells),
    )
    lines = (json.dumps(value, default=_fields, separators=(",", ":")) for value in (summary, results))
    return "\n".join(lines).encode()


def summary_in(content: bytes) -> RecordedRun | None:
    """None if it is no run that this version can read."""
    try:
        return _adapter().validate_python(json.loads(content.partition(b"\n")[0]))
    except (ValueError, ValidationError):
        return None


def results_in(content: bytes, path: Path) -> Results:
    return results_file.parse(content.partition(b"\n")[2], path)


def device_of(cell: CellResult) -> str | None:
    """Where it was measured. A device gets another name here when its system or hardware changes."""
    if not (cell.cost and cell.cost.kind == "measured"):
        return None
    if not cell.device:
        return cell.host or "an unknown device"
    identity = digests.of_json([dataclasses.asdict(cell.device), cell.host])
    return f"{cell.device.name} ({cell.device.system}, {identity[:6]})"


def _reduced_cell(cell: CellResult) -> CellResult:
    rows = tuple(
        Operator(name="", category="", delegated=False, module=name, cost=own.cost, op=own.op, source=own.source)
        for name, own in movement.own_costs(cell.operators).items()
    )
    runner = _without_path(cell.runner)
    return CellResult(
        **{name: getattr(cell, name) for name in _AS_THEY_ARE},
        pte=_without_path(cell.pte),
        weights=_without_path(cell.weights),
        runner=runner and dataclasses.replace(runner, install=None),
        cost=cell.cost and dataclasses.replace(cell.cost, samples=()),
        arenas=tuple(dataclasses.replace(arena, largest=()) for arena in cell.arenas),
        operators=rows,
    )


def _without_path(file: File | None) -> File | None:
    return dataclasses.replace(file, path="") if file else None


def _settings_hashes(results: Results) -> dict[str, list[str]]:
    if not results.inputs:
        return {}
    groups = enumerate(results.inputs.groups)
    hashes = {at: digests.of_json([group.values, group.withheld]) for at, group in groups if group.kind == "setting"}
    return {name: sorted(hashes[at] for at in own if at in hashes) for name, own in results.inputs.cells.items()}


def _summary(cell: CellResult, settings: object) -> RecordedCell:
    cost = cell.cost
    ran = [file and file.sha256 for file in (cell.pte, cell.weights, cell.runner)]
    return RecordedCell(
        id=cell.id,
        revision=cell.revision,
        commit=cell.commit,
        threads=cell.threads,
        status=cell.status,
        check=cell.check,
        cost=RecordedCost(unit=cost.unit, kind=cost.kind, median=cost.median, cached=cost.cached) if cost else None,
        pte_size=metrics.model_size(cell) if cell.pte else None,
        score=cell.score,
        device=device_of(cell),
        fingerprint=digests.of_json([ran, cell.commit, cell.runner and cell.runner.image, settings])[:12],
    )


def _fields(value: Any) -> dict[str, Any]:
    """Without those that are empty by default. A cell's `check` stays, as results that lack it count as old."""
    fields = dataclasses.fields(value)
    return {
        field.name: own
        for field in fields
        if (own := getattr(value, field.name)) != field.default or field.name == "check"
    }


@functools.cache
def _adapter() -> TypeAdapter[RecordedRun]:
    return TypeAdapter(RecordedRun)
