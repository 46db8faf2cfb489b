"""One old trace as a cell again, with a note for everything that had to be assumed."""

from __future__ import annotations

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from orchestrator.analysis import operators
from orchestrator.analysis.operators import Row, family, rows
from orchestrator.analysis.profile import TICKS_PER_UNIT, Process, Profile, Readings, profile
from orchestrator.errors import Failure, InputError, Location
from orchestrator.formats import identify, legend
from orchestrator.formats.etdump import Block, Trace
from orchestrator.formats.etrecord import Instruction
from orchestrator.formats.legend import Legend
from orchestrator.results import AnalyzedCell, Call, CellResult, LeftOut, Operator, SourceOperator
from orchestrator.traces import old_runs

_ASSUMED = Legend(unit="ms", kind="measured", ticks_per_unit=TICKS_PER_UNIT["ms"])
_ASSUMED_NOTE = (
    "No etdump.json states this trace's unit. It is assumed to be wall time in nanoseconds, "
    "as on Linux, macOS and Android."
)


def _calls(
    operators: Sequence[Operator], inferences: Iterable[Block], methods: Iterable[Mapping[int, Instruction]]
) -> tuple[Call, ...] | None:
    """None if no method of the ETRecord fits. A trace does not name its method, so the first that fits is taken."""
    names = [each.name for each in operators]
    taken_apart = next(each for each in map(rows, inferences) if [row.name for row in each] == names)
    indices: dict[int, list[int]] = defaultdict(list)
    for index, row in enumerate(taken_apart):
        if row.call:
            indices[row.call.instruction].append(index)
    for method in methods:
        if all(_fits(taken_apart[own[0]], method.get(number)) for number, own in indices.items()):
            return tuple(
                Call(
                    instruction=number,
                    backend=method[number].backend,
                    operators=tuple(own),
                    sources=_own(taken_apart[own[0]], method[number].sources),
                )
                for number, own in indices.items()
                if number in method
            )
    return None


def _own(row: Row, sources: tuple[SourceOperator, ...]) -> tuple[SourceOperator, ...]:
    """Operators that came of one share its debug handle. Among them, a kernel's own has its name."""
    if row.delegated:
        return sources
    return tuple(each for each in sources if family(row.name) in map(family, each.name.split("."))) or sources


def _fits(row: Row, instruction: Instruction | None) -> bool:
    """Lowering adds kernels of its own, which have no entry. A delegate always has one."""
    return row.delegated == bool(instruction and instruction.backend)


def reread(path: Path, name: str, recorded: CellResult | None, etrecord: Path | None) -> AnalyzedCell | LeftOut:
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
    if about.processes and all((path.parent / each.trace).is_file() for each in about.processes):
        processes, measured = _as_saved(path, trace, about)
    else:
        processes, measured = _alone(path, trace, about, recorded, notes)
    cell = _cell(path, name, about, measured, recorded)
    cell = dataclasses.replace(cell, unit_assumed=stated is None, notes=(*cell.notes, *notes))
    program = about.program or (cell.pte.path if cell.pte else None)
    return _with_sources(cell, processes[measured.process].trace, etrecord, old_runs.etrecords(path, program))


def _legend(path: Path, trace: Trace) -> Legend | None:
    if (main := old_runs.main_trace(path)) is None:
        return legend.read(path.with_name("etdump.json"), trace)
    whole = legend.read(main.with_name("etdump.json"), identify.read_etdump(main))
    for each in whole.processes if whole else ():
        if whole and main.parent / each.trace == path:
            return dataclasses.replace(whole, cell=None, processes=(dataclasses.replace(each, trace=path.name),))
    return None


def _as_saved(path: Path, trace: Trace, about: Legend) -> tuple[list[Process], Profile]:
    processes = []
    try:
        for each in about.processes:
            own = trace if each.trace == path.name else identify.read_etdump(path.parent / each.trace)
            processes.append(Process(own, each.runs, Readings(each.readings, own) if each.readings else None))
        return processes, profile(processes, about.warmup, about.unit)
    except (Failure, ValueError, LookupError) as error:
        raise InputError(
            f"these traces are not the ones that their etdump.json describes: {error}",
            "Copy the whole folder again, or run the cell again.",
            Location(path.parent),
        ) from error


def _alone(
    path: Path, trace: Trace, about: Legend, recorded: CellResult | None, notes: list[str]
) -> tuple[list[Process], Profile]:
    count = sum(1 for each in map(operators.whole, trace.inferences) if each and each.ticks)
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
    return [process], profile([process], count - process.runs, about.unit)


def _cell(path: Path, name: str, about: Legend, measured: Profile, recorded: CellResult | None) -> AnalyzedCell:
    evidence = measured.evidence
    cell = dataclasses.replace(
        recorded or _named(path, name, about),
        cost=measured.cost(about.unit, about.kind, cached=False),
        operators=measured.operators,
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
        if not evidence and [each.name for each in recorded.operators] == [each.name for each in cell.operators]:
            rows = (
                dataclasses.replace(row, sme_instructions=old.sme_instructions, kernels=old.kernels)
                for row, old in zip(cell.operators, recorded.operators, strict=True)
            )
            cell = dataclasses.replace(cell, operators=tuple(rows))
    return AnalyzedCell(**vars(cell), trace=str(path), unit_assumed=False)


def _named(path: Path, name: str, about: Legend) -> CellResult:
    if about.cell and len(parts := about.cell.rsplit("/", 4)) == 5:
        name, (revision, model, export, experiment, _), threads = about.cell, parts, about.threads
    else:
        run, folder = old_runs.place(path).name, old_runs.model_folder(path)
        swept = re.fullmatch(r"(.+)_t(\d{1,4})", run)
        experiment, threads = (swept[1], int(swept[2])) if swept else (run, about.threads)
        revision, model, export = "", folder.name.removeprefix("out_") if folder else "", ""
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


def _with_sources(cell: AnalyzedCell, trace: Trace, given: Path | None, nearby: Sequence[Path]) -> AnalyzedCell:
    """A fault in an ETRecord that was asked for is refused. In one that was merely found, it is a note."""

    def without(why: str) -> AnalyzedCell:
        return dataclasses.replace(cell, notes=(*cell.notes, f"Source operators are not named: {why}"))

    if not given and len(nearby) != 1:
        names = ", ".join(each.name for each in nearby)
        return without(f"it could be any of {names}. Choose one with --etrecord.") if nearby else cell
    path = given or nearby[0]
    try:
        calls = _calls(cell.operators, trace.inferences, identify.read_etrecord(path).values())
        if calls is None:
            raise InputError(
                f"this ETRecord is of another program than {cell.trace}",
                "Give the one that was saved with the traced .pte.",
                Location(path),
            )
    except InputError as error:
        if given:
            raise
        return without(f"{error.message}.")
    return dataclasses.replace(cell, etrecord=str(path), calls=calls)
