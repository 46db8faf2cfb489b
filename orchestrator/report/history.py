"""A history as tables for the terminal, and the wording that its page shares."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from orchestrator.analysis import tables, trends
from orchestrator.analysis.metrics import METRICS
from orchestrator.report.text import Line, counted, printable
from orchestrator.results.history import Plotted, RecordedCell, RecordedRun, RunHistory, Series, Shift

EMPTY = "No run is recorded yet. Each `orchestrator matrix` adds one."
TITLES: dict[Plotted, str] = {"cost": "cost", "pte_size": "size", "score": "score"}
_STEP_COLUMNS = {metric: f"step in {title}" for metric, title in TITLES.items()}
_LATEST_RUNS = 8
_LATEST_STEPS = 5

_Marks = Mapping[tuple[str, Plotted], str]


def commit(name: str | None, is_dirty: bool) -> str:
    return f"{name[:12]}{'-dirty' * is_dirty}" if name else "-"


def time(run: RecordedRun) -> str:
    return run.time[:16].replace("T", " ")


def percentage(before: float, after: float) -> str:
    if not before:
        return "from 0"
    change = (after - before) / abs(before)
    return f"{change:+,.1%}" if abs(change) >= 0.001 else f"{change:+.3%}"


def amount(series: Series, value: float) -> str:
    """Without its unit."""
    return f"{value:.4g}" if series.metric == "score" else tables.amount(value, series.unit.rpartition(" ")[2])


def is_worse(series: Series, step: Shift) -> bool:
    return (step.after > step.before) != METRICS[series.metric].higher_is_better


def status(cell: RecordedCell) -> str:
    qualifiers = {"weak": ", weak check", "none": ", unchecked"}
    return cell.status + (qualifiers.get(cell.check, "") if cell.status == "passed" else "")


def figures(cell: RecordedCell) -> dict[Plotted, str]:
    cost = cell.cost
    return {
        "cost": tables.with_unit(cost.median, f"{cost.kind} {cost.unit}") + " (cached)" * cost.cached if cost else "",
        "pte_size": "" if cell.pte_size is None else tables.with_unit(cell.pte_size, "bytes"),
        "score": f"{cell.score.name} {cell.score.value:.4g}" if cell.score else "",
    }


def span(runs: Sequence[RecordedRun]) -> str:
    return f"{counted(len(runs), 'run')}, from {time(runs[0])} to {time(runs[-1])} UTC."


def caveats(found: RunHistory) -> list[str]:
    units = {series.unit for series in found.series if series.metric == "cost"}
    branches = {run.project_branch for run in found.runs if run.project_branch}
    applies = {
        tables.NOT_LATENCY: "emulated instructions" in units,
        tables.NOT_A_RUN: any(unit.startswith("estimated") for unit in units),
        f"These runs are from {len(branches):,} branches, in order of time. --branch keeps to one.": len(branches) > 1,
    }
    return [text for text, needed in applies.items() if needed]


def by_cell(found: RunHistory) -> dict[str, list[Series]]:
    grouped: dict[str, list[Series]] = defaultdict(list)
    for series in found.series:
        grouped[series.cell].append(series)
    return grouped


def lines(found: RunHistory) -> Iterator[Line]:
    """For each cell its latest runs, and its latest steps with the run before each."""
    grouped = by_cell(found)
    for name, track in trends.tracks(found.runs).items():
        yield name, "bold"
        yield from _table(track, grouped[name])
        yield "", None
    yield span(found.runs) if found.runs else EMPTY, None
    yield from ((text, "yellow") for text in caveats(found))
    position = {run.id: index for index, run in enumerate(found.runs)}
    if steps := [step for series in found.series for step in series.steps]:
        step = max(steps, key=lambda step: position[step.run])
        yield f"A * marks a step. To see what made the latest: orchestrator diff {step.previous} {step.run}", None
    if found.page:
        yield f"The plots are in {found.page}", None
    else:
        yield "The shared cache could not be read, so runs may be missing, and no page was written.", "red"


def _table(track: trends.Track, own: Sequence[Series]) -> Iterator[Line]:
    marks = {(step.run, series.metric): percentage(step.before, step.after) for series in own for step in series.steps}
    steps = {step.run: step for series in own for step in series.steps}
    stepped = [steps[run.id] for run, _ in track if run.id in steps][-_LATEST_STEPS:]
    shown = {run.id for run, _ in track[-_LATEST_RUNS:]}
    shown.update(name for step in stepped for name in (step.previous, step.run))
    places = [at for at, (run, _) in enumerate(track) if run.id in shown]
    has_revisions = len({track[at][1].revision for at in places}) > 1
    rows = [_row(*track[at], marks, has_revisions) for at in places]
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    header = [column if column not in _STEP_COLUMNS.values() else "" for column in columns]
    body = [[printable(row[column]).replace("\n", " ") for column in columns] for row in rows]
    align = "".join(">" if column in TITLES.values() else "<" for column in columns)
    heading, *texts = tables.columns([header, *body], align)
    yield f"  {heading}", None
    for previous, at, text in zip([-1, *places], places, texts, strict=False):
        if left_out := at - previous - 1:
            yield f"  ... {counted(left_out, 'run')}", None
        yield f"  {text}", None


def _row(run: RecordedRun, cell: RecordedCell, marks: _Marks, has_revisions: bool) -> dict[str, str]:
    """By column."""
    row = {
        "run": run.id,
        "time": time(run),
        "commit": commit(run.project_commit, run.project_dirty),
        "revision": cell.revision if has_revisions else "",
        "status": status(cell),
    }
    for metric, text in figures(cell).items():
        mark = marks.get((run.id, metric))
        row[TITLES[metric]] = text
        row[_STEP_COLUMNS[metric]] = f"* {mark}" if mark else ""
    return row | {"device": cell.device or ""}
