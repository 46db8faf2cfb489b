"""A history as one HTML page with a plot for each series. It needs no network, and has no script.

Every position in a plot is a percentage, so that it fits any width.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import NamedTuple

from orchestrator import __version__
from orchestrator.analysis import trends
from orchestrator.report import history, text
from orchestrator.results.history import RecordedCell, RecordedRun, RunHistory, Series, Shift

_MOST_DOTS = 60  # A longer series is only a line.
_COLUMNS = 500  # No screen shows more than the highest and the lowest value of each.
_MOST_MARKS = 60
_MOST_STEPS = 30
_MOST_RUNS = 30
_LEAST_SPAN = 0.04  # Of the highest value, so that a change of some bytes does not look like a cliff.


class _Point(NamedTuple):
    x: float
    y: float
    run: RecordedRun
    value: float


class _Step(NamedTuple):
    series: Series
    shift: Shift
    run: RecordedRun


@dataclass(frozen=True)
class _Plot:
    """`marks` gives each step's place."""

    series: Series
    low: float
    high: float
    line: str
    dots: Sequence[_Point]
    marks: Sequence[tuple[_Point, Shift]]


@dataclass(frozen=True)
class _Cell:
    """`failures` gives the places of the runs in which it did not pass."""

    name: str
    track: trends.Track
    plots: Sequence[_Plot]
    failures: Sequence[tuple[float, RecordedRun, RecordedCell]]


def render(found: RunHistory, manifest: str) -> str:
    import jinja2

    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: text.printable(value) if type(value) is str else value,
    )
    runs = {run.id: run for run in found.runs}
    position = {name: index for index, name in enumerate(runs)}
    steps = [_Step(series, shift, runs[shift.run]) for series in found.series for shift in series.steps]
    steps.sort(key=lambda step: -position[step.run.id])
    return environment.from_string(_asset("history.html.j2")).render(
        found=found,
        manifest=manifest,
        cells=list(_cells(found)),
        steps=steps[:_MOST_STEPS],
        step_count=len(steps),
        most_runs=_MOST_RUNS,
        wording=history,
        style=_asset("style.css") + _asset("history.css"),
        version=__version__,
    )


def _cells(found: RunHistory) -> Iterator[_Cell]:
    """All the plots of a cell have its runs at the same places, evenly apart."""
    grouped = history.by_cell(found)
    for name, track in trends.tracks(found.runs).items():
        places = {run.id: (_percent(at, len(track) - 1), run) for at, (run, _) in enumerate(track)}
        failures = [(places[run.id][0], run, cell) for run, cell in track if cell.status != "passed"]
        yield _Cell(name, track, [_plot(series, places) for series in grouped[name]], failures[-_MOST_MARKS:])


def _plot(series: Series, places: Mapping[str, tuple[float, RecordedRun]]) -> _Plot:
    low = min(series.values)
    high = max(series.values)
    span = max(high - low, _LEAST_SPAN * max(abs(low), abs(high)))
    top = (low + high + span) / 2
    points = {
        name: _Point(places[name][0], _percent(top - value, span), places[name][1], value)
        for name, value in zip(series.runs, series.values, strict=True)
    }
    in_order = list(points.values())
    return _Plot(
        series=series,
        low=top - span,
        high=top,
        line=" ".join(f"{point.x},{point.y}" for point in _thinned(in_order)),
        dots=in_order if len(in_order) <= _MOST_DOTS else in_order[-1:],
        marks=[(points[shift.run], shift) for shift in series.steps[-_MOST_MARKS:]],
    )


def _thinned(points: Sequence[_Point]) -> Iterator[_Point]:
    for _, column in itertools.groupby(points, key=lambda point: int(point.x * _COLUMNS / 100)):
        by_height = sorted(enumerate(column), key=lambda item: item[1].y)
        extremes = dict([by_height[0], by_height[-1]])
        yield from (extremes[at] for at in sorted(extremes))


def _percent(part: float, whole: float) -> float:
    return round(100 * part / whole, 2) if whole else 50


def _asset(name: str) -> str:
    return resources.files("orchestrator.report").joinpath("assets", name).read_text(encoding="utf-8")
