"""What `tune` found, as lines for a terminal and as a plot."""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from importlib import resources
from typing import Any

import yaml

from orchestrator.analysis import tables
from orchestrator.report.summary import short_path
from orchestrator.report.text import Line, counted, printable
from orchestrator.results.tuning import Trial, Tuned

PLOT = "tune.svg"

_SUPERLATIVES = {"size": "smallest", "cost": "cheapest"}
_COLOURS = {"reached": "green", "failed": "red"}
_WIDEST_LINE = 100

_PANEL = 340
_GAP = 90
_TOP = 56
_HEIGHT = 260
_ROW = 18


def lines(tuned: Tuned) -> Iterator[Line]:
    first = tuned.tried[0].cell
    subject = f"{first.revision}/{first.model} on {first.experiment}/t{first.threads}"
    if best := tuned.best:
        found = f"is the {_SUPERLATIVES[tuned.minimize]} of {counted(len(tuned.tried), 'export')} tried"
        yield f"For {subject}, {best.cell.export} {found} that reaches a score of {tuned.min_score}:", "bold"
        yield from _manifest(best)
    else:
        within = " within its budgets" * any(trial.verdict == "over budget" for trial in tuned.tried)
        yield f"No export of {subject} that was tried reaches a score of {tuned.min_score}{within}.", "red"
        if nearest := tuned.nearest:
            yield f"The nearest is {nearest.cell.export}: {headline(nearest)}.", None
            yield from ((text, None) for text in (nearest.cell.reason, nearest.cell.remedy) if text)
            yield from _manifest(nearest)
    if tuned.in_float:
        yield from (("", None), ("Left in float", "bold"))
        rows = [
            [layer.name if layer.key == "modules" else f"every {layer.name}", layer.reason] for layer in tuned.in_float
        ]
        yield from ((f"  {line}", None) for line in tables.columns(rows, "<<"))
    yield "", None
    yield from _table(tuned.tried)
    for trial in tuned.tried:
        if trial.verdict in ("failed", "over budget"):
            yield from (("", None), (f"{trial.verdict}: {trial.cell.id}", "red"))
            yield from ((f"  {text}", None) for text in (trial.cell.reason, trial.cell.remedy) if text)
    yield "", None
    yield from ((note, "yellow") for note in tuned.notes)
    cached = sum(step.cached for step in tuned.steps)
    yield f"{cached} of {counted(len(tuned.steps), 'step')} came from the cache.", None
    yield f"Open {short_path(tuned.directory)}/{PLOT}. tune.json and every export are beside it.", None


def headline(trial: Trial) -> str:
    facts = [_described(trial)]
    if trial.size is not None:
        facts.append(f"{trial.size:,} bytes")
    if score := trial.cell.score:
        facts.append(f"{score.name} {_score(score.value)}")
    return ", ".join([*facts, trial.verdict])


def _described(trial: Trial) -> str:
    """Such as `int4 (groups of 64) + 3 in int8-dynamic`."""
    export = trial.export
    names = {precision: precision for precision in ("int4", "int8", export["precision"])}
    names["int4"] += f" (groups of {export.get('group_size')})"
    if "granularity" in export:
        names["int8"] += f" {export['granularity']}"
    rules = Counter([*export.get("modules", {}).values(), *export.get("operators", {}).values()])
    parts = [f"{count} in {names.get(precision, precision)}" for precision, count in sorted(rules.items())]
    return " + ".join([names[export["precision"]], *parts])


def _score(value: float) -> str:
    return f"{value:.5g}"


def _manifest(trial: Trial) -> Iterator[Line]:
    text = yaml.safe_dump(trial.export, sort_keys=False, allow_unicode=True, default_flow_style=True, width=sys.maxsize)
    if len(text) <= _WIDEST_LINE:
        body = [f"  tuned: {text.strip()}"]
    else:
        block = yaml.safe_dump(trial.export, sort_keys=False, allow_unicode=True, width=sys.maxsize)
        body = ["  tuned:", *(f"    {line}" for line in block.splitlines())]
    yield from ((line, None) for line in ("", "exports:", *body))


def _table(tried: Sequence[Trial]) -> Iterator[Line]:
    def cost(trial: Trial) -> str:
        if not trial.cost:
            return "-"
        return tables.amount(trial.cost.median, trial.cost.unit) + " (cached)" * trial.cost.cached

    def verdict(trial: Trial) -> str:
        return ", ".join(filter(None, (trial.verdict, tables.qualifier(trial.cell))))

    metric = next((trial.cell.score.name for trial in tried if trial.cell.score), "score")
    measure = next((tables.measure(trial.cost) for trial in tried if trial.cost), "cost")
    rows = [["", "export", "bytes", measure, metric, "first half", "second half", ""]]
    for trial in tried:
        size = "-" if trial.size is None else f"{trial.size:,}"
        score = _score(trial.cell.score.value) if trial.cell.score else "-"
        halves = [_score(half.value) for half in trial.halves] or ["-", "-"]
        rows.append([trial.cell.export, _described(trial), size, cost(trial), score, *halves, verdict(trial)])
    header, *body = tables.columns(rows, "<<>>>>><")
    yield header, "bold"
    yield from ((line, _COLOURS.get(trial.verdict)) for line, trial in zip(body, tried, strict=True))


def plot(tuned: Tuned) -> str:
    """An SVG of score against size, and against cost. Each point has its trial's number, and the legend the rest."""
    import jinja2

    scores = [trial.cell.score.value for trial in tuned.tried if trial.cell.score]
    up = _Axis([*scores, tuned.min_score], _TOP + _HEIGHT, _TOP)
    panels = [_panel(tuned, 0, "size in bytes", lambda trial: trial.size, up)]
    if cost := next((trial.cost for trial in tuned.tried if trial.cost), None):
        title = tables.measure(cost) + " (cached)" * any(trial.cost and trial.cost.cached for trial in tuned.tried)
        panels.append(_panel(tuned, 1, title, lambda trial: trial.cost.median if trial.cost else None, up))
    legend = [f"{number}: {headline(trial)}" + " (best)" * (trial is tuned.best) for number, trial in _numbered(tuned)]
    if cost and cost.unit == "instructions":
        legend.append(tables.NOT_A_RANKING)
    first = tuned.tried[0].cell
    metric = next((trial.cell.score.name for trial in tuned.tried if trial.cell.score), "score")
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if isinstance(value, str) else value,
    )
    template = resources.files("orchestrator.report").joinpath("assets/tune.svg.j2").read_text(encoding="utf-8")
    legend_top = _TOP + _HEIGHT + 64
    return environment.from_string(template).render(
        title=f"{metric} of {first.revision}/{first.model} on {first.experiment}",
        panels=panels,
        scores=up.ticks(),
        minimum=(up.place(tuned.min_score), tuned.min_score),
        legend=[(legend_top + row * _ROW, text) for row, text in enumerate(legend)],
        top=_TOP,
        bottom=_TOP + _HEIGHT,
        width=2 * (_PANEL + _GAP) + 40,
        height=legend_top + len(legend) * _ROW,
    )


class _Axis:
    """Linear, with a margin beyond the least and the greatest of `values`. `start` and `end` are pixels."""

    def __init__(self, values: Sequence[float], start: float, end: float) -> None:
        least = min(values, default=0)
        greatest = max(values, default=1)
        margin = 0.08 * ((greatest - least) or abs(greatest) or 1)
        self._low = least - margin
        self._span = greatest - least + 2 * margin
        self._start = start
        self._end = end

    def place(self, value: float) -> float:
        return round(self._start + (self._end - self._start) * (value - self._low) / self._span, 1)

    def ticks(self) -> list[tuple[float, str]]:
        """Up to four, at round values."""
        exponent = math.floor(math.log10(self._span / 4))
        step = next(factor * 10.0**exponent for factor in (1, 2, 5, 10) if factor * 10.0**exponent >= self._span / 4)
        steps = range(math.ceil(self._low / step), math.floor((self._low + self._span) / step) + 1)
        return [(self.place(count * step), f"{count * step:,.{max(0, -exponent)}f}") for count in steps]


def _numbered(tuned: Tuned) -> Iterator[tuple[int, Trial]]:
    return enumerate(tuned.tried, 1)


def _panel(tuned: Tuned, index: int, title: str, figure: Callable[[Trial], float | None], up: _Axis) -> dict[str, Any]:
    left = _GAP + index * (_PANEL + _GAP)
    shown = [
        (number, trial, value, trial.cell.score.value)
        for number, trial in _numbered(tuned)
        if trial.cell.score and (value := figure(trial)) is not None
    ]
    across = _Axis([value for _, _, value, _ in shown], left, left + _PANEL)
    points = [
        {
            "number": number,
            "x": across.place(value),
            "y": up.place(score),
            "title": headline(trial),
            "reaches": trial.verdict == "reached",
            "is_best": trial is tuned.best,
        }
        for number, trial, value, score in shown
    ]
    return {"title": title, "left": left, "right": left + _PANEL, "ticks": across.ticks(), "points": points}
