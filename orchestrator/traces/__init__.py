"""Reads finished runs again from their traces, ours or the SME2 kit's.

`find` gives the traces in a folder. `reread` makes a cell of one, with a note for everything that had to be assumed.
"""

from __future__ import annotations

import dataclasses
import os
import re
from dataclasses import dataclass
from pathlib import Path

from orchestrator.analysis import operators
from orchestrator.analysis.profile import TICKS_PER_UNIT, Process, Profile, Readings, profile
from orchestrator.ci import results_file
from orchestrator.errors import Failure, InputError, Location
from orchestrator.evaluate import result_files
from orchestrator.formats import identify, legend
from orchestrator.formats.etdump import Trace
from orchestrator.formats.legend import Legend
from orchestrator.results import AnalyzedCell, CellResult, LeftOut, Results
from orchestrator.traces import sources
from orchestrator.traces.sources import CELL_DEPTH, Given, model_folder

_SUFFIXES = (".etdump", ".etdp")

_ASSUMED = Legend(unit="ms", kind="measured", ticks_per_unit=TICKS_PER_UNIT["ms"])
_ASSUMED_NOTE = (
    "No etdump.json states this trace's unit. It is assumed to be wall time in nanoseconds, "
    "as on Linux, macOS and Android."
)


@dataclass(frozen=True)
class RecordedCell:
    """A cell as its `matrix` left it in the results.json of `folder`."""

    cell: CellResult
    results: Results
    folder: Path


def find(path: Path) -> tuple[list[Path], list[Path]]:
    """The traces at `path`, and apart from them those that other runs left in an output folder.

    A file is taken whatever its name. In a folder, a cell's further processes are not runs of their own.
    """
    if not path.is_dir():
        return [path], []
    found = sorted(file for file in path.rglob("*") if file.suffix in _SUFFIXES and not file.is_dir())
    if not found:
        raise InputError(
            "there is no .etdump or .etdp file in this folder", "Give a trace, or a folder of runs.", Location(path)
        )
    found = [trace for trace in found if main_trace(trace) is None] or found
    records = RecordedCells()
    left_over = [trace for trace in found if trace.parent != path and records.is_left_over(trace, path)]
    if left_over == found:
        raise InputError(
            "the last run left no trace here, and those in this folder are of other runs",
            f"Give one by its name, such as {found[0]}.",
            Location(path),
        )
    return [trace for trace in found if trace not in left_over], left_over


def main_trace(trace: Path) -> Path | None:
    """For one of a cell's further processes, the trace that its etdump.json lies beside."""
    main = trace.parent.parent / legend.TRACE
    return main if trace.parent.name == legend.OTHER_TRACES and main.is_file() else None


def run_path(trace: Path) -> Path:
    """What names a run: its folder if the trace has the usual name, and else the trace."""
    return trace.parent if trace.stem == "etdump" else trace.with_suffix("")


class RecordedCells:
    """The results.json of each output folder, read once. A folder may have moved since it was written."""

    def __init__(self) -> None:
        self._folders: dict[Path, dict[Path, RecordedCell] | None] = {}

    def of(self, trace: Path) -> RecordedCell | None:
        if trace.name != legend.TRACE or len(trace.parents) <= CELL_DEPTH:
            return None
        return (self._cells(trace.parents[CELL_DEPTH]) or {}).get(trace.parent)

    def is_left_over(self, trace: Path, asked: Path) -> bool:
        """Whether it is a cell's that the results of its output folder, or of the folder asked about, do not list."""
        if trace.name != legend.TRACE or len(trace.parents) <= CELL_DEPTH or not model_folder(trace):
            return False
        known = (self._cells(folder) for folder in (trace.parents[CELL_DEPTH], asked))
        return any(cells is not None and trace.parent not in cells for cells in known)

    def _cells(self, folder: Path) -> dict[Path, RecordedCell] | None:
        if folder not in self._folders:
            self._folders[folder] = _recorded(folder)
        return self._folders[folder]


def _recorded(folder: Path) -> dict[Path, RecordedCell] | None:
    """The traces stand without it, so a file that is absent, damaged or another tool's just adds nothing."""
    try:
        results = results_file.read(folder / result_files.RESULTS)
    except InputError:
        return None
    return {
        folder / os.path.relpath(cell.directory, results.directory): RecordedCell(cell, results, folder)
        for cell in results.cells
        if cell.directory
    }


def reread(path: Path, name: str, recorded: CellResult | None, given: Given) -> AnalyzedCell | LeftOut:
    """`name` serves if the run recorded none. `recorded` is the cell in the results.json around the trace."""
    trace = identify.read_etdump(path)
    stated = _legend(path, trace)
    about = stated or _ASSUMED
    if about.ticks_per_unit != (ticks := TICKS_PER_UNIT[about.unit]):
        raise InputError(
            f"`ticks_per_unit` is {about.ticks_per_unit}, but a trace in {about.unit} has {ticks}",
            "For any other clock, give the unit `cycles` with 1 tick each.",
            Location(path.with_name("etdump.json")),
        )
    if reason := about.no_cost or (recorded and legend.why_no_cost(recorded)):
        return LeftOut(trace=str(path), reason=reason)
    recorded = recorded if stated else None  # Only its etdump.json shows that this is the recorded cell's trace.

    notes = [] if stated else [_ASSUMED_NOTE]
    if about.processes and all((path.parent / process.trace).is_file() for process in about.processes):
        measured = _as_saved(path, trace, about)
    else:
        measured = _alone(path, trace, about, recorded, notes)
    cell = _cell(path, name, about, measured, recorded)
    cell = dataclasses.replace(cell, unit_assumed=stated is None, notes=(*cell.notes, *notes))
    return sources.named(cell, measured.instructions, about, given)


def _legend(path: Path, trace: Trace) -> Legend | None:
    if (main := main_trace(path)) is None:
        return legend.read(path.with_name("etdump.json"), trace)
    whole = legend.read(main.with_name("etdump.json"), identify.read_etdump(main))
    for process in whole.processes if whole else ():
        if whole and main.parent / process.trace == path:
            return dataclasses.replace(whole, cell=None, processes=(dataclasses.replace(process, trace=path.name),))
    return None


def _as_saved(path: Path, trace: Trace, about: Legend) -> Profile:
    processes = []
    try:
        for process in about.processes:
            own = trace if process.trace == path.name else identify.read_etdump(path.parent / process.trace)
            processes.append(Process(own, process.runs, Readings(process.readings, own) if process.readings else None))
        return profile(processes, about.warmup, about.unit)
    except (Failure, ValueError, LookupError) as error:
        raise InputError(
            f"these traces are not the ones that their etdump.json describes: {error}",
            "Copy the whole folder again, or run the cell again.",
            Location(path.parent),
        ) from error


def _alone(path: Path, trace: Trace, about: Legend, recorded: CellResult | None, notes: list[str]) -> Profile:
    count = sum(1 for event in map(operators.whole, trace.inferences) if event and event.ticks)
    if not count:
        raise InputError(
            "this trace times no inference",
            "Run the model to its end, on a runner with the event tracer and a working clock.",
            Location(path),
        )
    cost = recorded.cost if recorded else None
    processes = len(about.processes) or (len(cost.process_medians) if cost else 1)
    if about.processes:
        runs = count - about.warmup
    elif cost:
        runs = len(cost.samples) // max(processes, 1)
    elif count > 1:
        runs = count - 1
        notes.append("The warm-up is not recorded, so only the first inference is left out as such.")
    else:
        runs = 1
        notes.append("The trace holds one inference, with no warm-up before it.")
    if processes > 1:
        notes.append(f"Only one of the run's {processes} processes is here, so the figures may differ from the run's.")
    process = Process(trace, min(max(runs, 1), count))
    return profile([process], count - process.runs, about.unit)


def _cell(path: Path, name: str, about: Legend, measured: Profile, recorded: CellResult | None) -> AnalyzedCell:
    evidence = measured.evidence
    cell = dataclasses.replace(
        recorded or _named(path, name, about),
        cost=measured.cost(about.unit, about.kind, cached=False),
        operators=measured.operators,
        modules=(),
        hints=(),
        delegated_share=measured.delegated_share,
        sme_instructions=evidence.sme_instructions if evidence else None,
        sme2_instructions=evidence.sme2_instructions if evidence else None,
        kernels=evidence.kernels if evidence else (),
        directory=str(path.parent),
    )
    if recorded and recorded.cost and recorded.cost.samples == measured.samples:
        # The same inferences, so what the run knew beyond its traces holds for them too.
        known = dataclasses.replace(recorded.cost, median=measured.median, samples=measured.samples)
        cell = dataclasses.replace(
            cell,
            cost=known,
            sme_instructions=recorded.sme_instructions,
            sme2_instructions=recorded.sme2_instructions,
            kernels=recorded.kernels,
        )
        if not evidence and [row.name for row in recorded.operators] == [row.name for row in cell.operators]:
            rows = (
                dataclasses.replace(row, sme_instructions=old.sme_instructions, kernels=old.kernels)
                for row, old in zip(cell.operators, recorded.operators, strict=True)
            )
            cell = dataclasses.replace(cell, operators=tuple(rows))
    return AnalyzedCell(**vars(cell), trace=str(path), unit_assumed=False)


def _named(path: Path, name: str, about: Legend) -> CellResult:
    if about.cell and len(parts := about.cell.rsplit("/", 4)) == 5:
        name = about.cell
        (revision, model, export, experiment, _) = parts
        threads = about.threads
    else:
        run = run_path(path).name
        folder = model_folder(path)
        swept = re.fullmatch(r"(.+)_t(\d{1,4})", run)
        experiment, threads = (swept[1], int(swept[2])) if swept else (run, about.threads)
        revision = ""
        model = folder.name.removeprefix("out_") if folder else ""
        export = ""
    return CellResult(
        id=name,
        revision=revision,
        commit=None,
        model=model,
        export=export,
        experiment=experiment,
        threads=threads,
        status="passed",
    )
