"""`etdump.json`: what an ETDump cannot say of itself, and then its events for those who have no reader."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import TypeAdapter

from orchestrator.documents import fields_of
from orchestrator.errors import InputError, Location
from orchestrator.formats.etdump import Trace
from orchestrator.results import CostKind, Unit

if TYPE_CHECKING:
    from orchestrator.results import CellResult

FILE = "etdump.json"
TRACE = "etdump.etdp"
OTHER_TRACES = "processes"


@dataclass(frozen=True, kw_only=True)
class SavedProcess:
    """`trace` is relative to the legend's folder. `readings` are the emulator's, if there was one."""

    trace: str
    runs: int
    readings: str | None = None


@dataclass(frozen=True, kw_only=True)
class Legend:
    """A user's own needs only the first three. `no_cost` says why this run's times must not be used."""

    unit: Unit
    kind: CostKind
    ticks_per_unit: int
    cell: str | None = None
    threads: int = 0
    program: str | None = None
    program_sha256: str | None = None
    no_cost: str | None = None
    warmup: int = 0
    processes: tuple[SavedProcess, ...] = ()


def text(legend: Legend, trace: Trace) -> str:
    return json.dumps(fields_of(legend) | fields_of(trace), default=fields_of) + "\n"


def read(path: Path, trace: Trace) -> Legend | None:
    """None if there is no such file, if it is another tool's, or if it describes another trace."""
    if not path.is_file():
        return None
    try:
        document = json.loads(path.read_bytes())
        if not isinstance(document, dict) or "ticks_per_unit" not in document:
            return None
        times = [[(event["start"], event["end"]) for event in block["events"]] for block in document.get("blocks", ())]
        legend = TypeAdapter(Legend).validate_python(document)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(
            "this file is damaged, so the unit of the trace beside it is not known",
            "Copy it again. Without it, the trace is taken to be in nanoseconds.",
            Location(path),
        ) from error
    own = [[(event.start, event.end) for event in block.events] for block in trace.blocks]
    return legend if not times or times == own else None


def why_no_cost(cell: CellResult) -> str | None:
    if cell.status != "passed":
        return f"its run did not pass ({cell.reason})"
    return "it comes from a kernel trace, whose logging slows it" if cell.mode == "xnntrace" else None
