"""`analyze`: the tables of runs that are over, with no engine and no torch."""

from __future__ import annotations

import dataclasses
import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from orchestrator import files, traces
from orchestrator.analysis import comparison, tables
from orchestrator.errors import InputError, Location
from orchestrator.evaluate import output_folders, result_files
from orchestrator.formats import legend
from orchestrator.places import PathLike
from orchestrator.results import Analysis, AnalyzedCell, Comparison, LeftOut
from orchestrator.traces.sources import Given

_OFF = re.compile(r"(?<![a-z])off(?![a-z])", re.IGNORECASE)
_ON = {"OFF": "ON", "Off": "On"}
_UNKNOWN = "Traces do not say what differed between the sides, or whether the machine was in the same state for both."
_LEFT_OVER = "another run left it, and it is not in this folder's results.json"
_ONE_PROCESS = "A trace is one process, and the inferences of one process give no interval."


@dataclasses.dataclass(frozen=True)
class _Run:
    """`place` is where it lies under the folder that holds all the runs."""

    cell: AnalyzedCell
    place: Path
    recorded: traces.RecordedCell | None


def analyze(
    path: PathLike,
    candidate: PathLike | None = None,
    *,
    etrecord: PathLike | None = None,
    pte: PathLike | None = None,
    out: PathLike | None = None,
    with_source: bool = False,
) -> Analysis:
    """Takes one ETDump or a folder of runs, or a baseline and a candidate. It writes only if given `out`."""
    found, left_over = traces.find(_absolute(path)) if candidate is None else ([_side(path), _side(candidate)], [])
    given = Given(*(None if file is None else _absolute(file) for file in (etrecord, pte)))
    runs, left_out = _runs(found, given)
    left_out += [LeftOut(trace=str(trace), reason=_LEFT_OVER) for trace in left_over]
    if left_out and (candidate is not None or not runs):
        raise InputError(
            f"this trace gives no cost: {left_out[0].reason}",
            "Give the trace of a timing that passed. `orchestrator inspect` shows what any trace holds.",
            Location(Path(left_out[0].trace)),
        )
    comparisons = (
        tuple(_pairs(runs)) if candidate is None else (_compare(runs[0], runs[1], _recorded_pair(runs[0], runs[1])),)
    )
    cells = [run.cell for run in runs]
    folder = None if out is None else Path(os.path.realpath(out))
    if folder:
        cells = [dataclasses.replace(run.cell, directory=str(folder / run.place)) for run in runs]
    analysis = Analysis(
        cells=tuple(cells), comparisons=comparisons, left_out=tuple(left_out), directory=str(folder) if folder else None
    )
    if folder:
        _make_room(folder, cells)
        result_files.save_analysis(analysis, folder, with_source)
    return analysis


def _absolute(path: PathLike) -> Path:
    """Links are kept, since the names around a trace are what describe it."""
    return Path(os.path.normpath(Path(path).absolute()))


def _side(path: PathLike) -> Path:
    (first, *others), _ = traces.find(_absolute(path))
    if others:
        raise InputError(
            f"this folder holds {len(others) + 1} runs, and a side of a comparison is one",
            f"Give one of them, such as {first}, or this folder alone.",
            Location(Path(path)),
        )
    return first


def _runs(paths: Sequence[Path], given: Given) -> tuple[list[_Run], list[LeftOut]]:
    records = traces.RecordedCells()
    runs = []
    left_out = []
    for trace, place in zip(paths, _places(paths), strict=True):
        recorded = records.of(trace)
        name = place.as_posix() if place.name else traces.run_path(trace).name
        cell = traces.reread(trace, name, recorded.cell if recorded else None, given)
        if isinstance(cell, LeftOut):
            left_out.append(cell)
        else:
            runs.append(_Run(cell, place, recorded))
    if len({run.cell.id for run in runs}) < len(runs):  # The same cell, in two output folders.
        runs = [dataclasses.replace(run, cell=dataclasses.replace(run.cell, id=run.place.as_posix())) for run in runs]
    return runs, left_out


def _places(paths: Sequence[Path]) -> list[Path]:
    """All different, and as short as they can be. A run that is alone has the top of the folder."""
    if len(paths) == 1:
        return [Path()]
    places = [traces.run_path(path) for path in paths]
    top = os.path.commonpath([place.parent for place in places])
    uses = Counter(places)
    return [
        Path(f"{place.relative_to(top)}-{number}") if uses[place] > 1 else place.relative_to(top)
        for number, place in enumerate(places, 1)
    ]


def _pairs(runs: Sequence[_Run]) -> Iterator[Comparison]:
    """Those that a `matrix` compared. Runs that no results.json knows are paired by `off` and `on` in their names."""
    known = {(run.recorded.folder, run.recorded.cell.id): run for run in runs if run.recorded}
    for folder, results in {run.recorded.folder: run.recorded.results for run in runs if run.recorded}.items():
        for pair in results.comparisons:
            baseline, candidate = known.get((folder, pair.baseline)), known.get((folder, pair.candidate))
            if baseline and candidate:
                yield _compare(baseline, candidate, pair)
    unknown = {run.place.as_posix(): run for run in runs if not run.recorded}
    for name, baseline in unknown.items():
        candidate = unknown.get(_OFF.sub(lambda off: _ON.get(off[0], "on"), name))
        if candidate and candidate is not baseline and _measure(baseline) == _measure(candidate):
            yield _compare(baseline, candidate)


def _recorded_pair(baseline: _Run, candidate: _Run) -> Comparison | None:
    before, after = baseline.recorded, candidate.recorded
    if not (before and after and before.folder == after.folder):
        return None
    sides = (before.cell.id, after.cell.id)
    return next((pair for pair in before.results.comparisons if (pair.baseline, pair.candidate) == sides), None)


def _measure(run: _Run) -> str:
    assert run.cell.cost
    return tables.measure(run.cell.cost)


def _compare(baseline: _Run, candidate: _Run, recorded: Comparison | None = None) -> Comparison:
    before, after = baseline.cell, candidate.cell
    if _measure(baseline) != _measure(candidate):
        raise InputError(
            f"{before.trace} is in {_measure(baseline)}, but {after.trace} is in {_measure(candidate)}",
            "Compare two traces of one kind. Keep each one's etdump.json beside it, since that states its unit.",
        )
    if recorded and _is_whole(baseline) and _is_whole(candidate):
        # The run knew how its sides differed and how it sampled them, which its interval depends on.
        moved = comparison.moved(before, after, recorded.verdict)
        return dataclasses.replace(recorded, baseline=before.id, candidate=after.id, modules=moved)
    fresh = comparison.compare(before, after, [{}, {}])
    notes = [*([] if recorded else [_UNKNOWN]), *([] if fresh.interval else [_ONE_PROCESS])]
    return dataclasses.replace(fresh, differences=recorded.differences if recorded else (), notes=tuple(notes))


def _is_whole(run: _Run) -> bool:
    return run.recorded is not None and run.recorded.cell.cost == run.cell.cost


def _make_room(folder: Path, cells: Sequence[AnalyzedCell]) -> None:
    for taken in (folder / result_files.RESULTS, *(Path(cell.directory or "", legend.TRACE) for cell in cells)):
        if taken.exists():
            raise InputError(
                "this folder holds a run's own results, which would be overwritten",
                "Choose another --out.",
                Location(taken.parent),
            )
    places = [Path(cell.directory or "").relative_to(folder) for cell in cells]
    names = [*result_files.ANALYSIS_FILES, *(f"{glob.escape(place.parts[0])}/" for place in places if place.parts)]
    if Path() in places:
        names += result_files.ANALYSIS_TABLES
    output_folders.made(folder, folder, names)
    for place in places:
        for name in result_files.ANALYSIS_TABLES:
            files.require_ours(folder / place / name)
