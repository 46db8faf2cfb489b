"""Results as one HTML page that needs nothing else: no network, and no script but for sorting.

Every position in a chart is a percentage, so that it fits any width with no script.
"""

from __future__ import annotations

import base64
import functools
import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import resources
from typing import TYPE_CHECKING

from orchestrator import __version__
from orchestrator.analysis import tables
from orchestrator.analysis.operators import by_category
from orchestrator.report import exports, gate, text, wording
from orchestrator.results import CellResult, Comparison, Cost, Operator, Results

if TYPE_CHECKING:
    import jinja2


_BINS = 60


@dataclass(frozen=True)
class RatioAxis:
    """Logarithmic, so that half and double lie equally far from 1."""

    low: float
    high: float

    @classmethod
    def around(cls, comparisons: Sequence[Comparison]) -> RatioAxis:
        values = (value for pair in comparisons for value in (pair.ratio, *(pair.interval or ())))
        # One wild interval must not squeeze all the others into a line. It runs off the edge instead.
        ratios = [1, *(pair.ratio for pair in comparisons if 0 < pair.ratio < math.inf)]
        ends = [math.log(min(max(value, min(ratios) / 2), max(ratios) * 2)) for value in (1, *values)]
        margin = max((max(ends) - min(ends)) / 12, 0.04)
        return cls(min(ends) - margin, max(ends) + margin)

    def at(self, ratio: float) -> float:
        return percent(math.log(ratio) - self.low, self.high - self.low) if ratio > 0 else 0

    @property
    def ticks(self) -> list[float]:
        """1, and the round ratios that leave room for their labels."""
        found = [1.0]
        for ratio in (2, 0.5, 10, 0.1, 4, 0.25, 100, 0.01, 1.5, 0.75, 1.2, 0.8, 1.1, 0.9, 1.05, 0.95, 1.02, 0.98):
            if 4 < self.at(ratio) < 96 and all(abs(self.at(ratio) - self.at(tick)) > 14 for tick in found):
                found.append(ratio)
        return sorted(found)


@dataclass(frozen=True)
class Histogram:
    """`bars` holds each one's left edge and height; `processes` and `median` are positions."""

    bars: list[tuple[float, float]]
    processes: list[float]
    median: float
    width: float = 100 / _BINS


@dataclass(frozen=True)
class Distributions:
    """The samples of each side, on one axis from `low` to `high`."""

    low: float
    high: float
    sides: list[Histogram]


def distributions(costs: Sequence[Cost]) -> Distributions | None:
    """None if no side's samples vary."""
    if not any(len(set(cost.samples)) > 1 for cost in costs):
        return None
    values = [value for cost in costs for value in (cost.median, *cost.samples)]
    low, high = min(values), max(values)

    def at(value: float) -> float:
        return percent(value - low, high - low)

    def histogram(cost: Cost) -> Histogram:
        counts = Counter(min(int(at(sample) * _BINS / 100), _BINS - 1) for sample in cost.samples)
        tallest = max(counts.values(), default=1)
        bars = [(percent(index, _BINS), max(percent(count, tallest), 4)) for index, count in sorted(counts.items())]
        return Histogram(bars, [at(median) for median in cost.process_medians], at(cost.median))

    return Distributions(low, high, [histogram(cost) for cost in costs])


def percent(part: float, whole: float) -> float:
    return round(min(max(100 * part / whole, 0), 100), 2) if whole else 0


@dataclass(frozen=True)
class _StudySide:
    name: str
    cell: CellResult
    cost: Cost
    categories: dict[str, float]


@dataclass(frozen=True)
class _Study:
    """A comparison, or a cell that is in none. Each of `rows` holds one operator as each side has it."""

    title: str
    sides: list[_StudySide]
    rows: Sequence[Sequence[Operator | None]]
    comparison: Comparison | None = None
    change: str = ""

    @property
    def notes(self) -> list[str]:
        """One that holds for only one side has its name."""
        shared = [note for note in tables.notes(self.sides[0].cell) if note in tables.notes(self.sides[-1].cell)]
        own = [f"{side.name}: {note}" for side in self.sides for note in tables.notes(side.cell) if note not in shared]
        return [*(tables.comparison_notes(self.comparison, self.unit) if self.comparison else ()), *shared, *own]

    @property
    def unit(self) -> str:
        return self.sides[0].cost.unit

    @property
    def costs(self) -> list[Cost]:
        return [side.cost for side in self.sides]

    @property
    def categories(self) -> list[str]:
        return list(dict.fromkeys(name for side in self.sides for name in side.categories))

    @property
    def costliest_first(self) -> list[tuple[int, Sequence[Operator | None]]]:
        """By the last side, since what remains is what there is to work on."""
        return sorted(enumerate(self.rows), key=lambda item: -last.cost if (last := item[1][-1]) else 0)


def render(results: Results) -> str:
    programs: dict[tuple[str, str, str], list[CellResult]] = defaultdict(list)
    for cell in results.cells:
        programs[cell.revision, cell.model, cell.export].append(cell)
    script = _asset("sort.js")
    return _template().render(
        results=results,
        programs=programs,
        numbers={cell.id: number for number, cell in enumerate(results.cells)},
        texts={cell.id: facts for cell in results.cells if (facts := wording.generation(cell))},
        embedded={cell.id: facts for cell in results.cells if (facts := wording.embedded(cell))},
        exports=exports.all_of(results.cells),
        studies=list(_studies(results)),
        axis=RatioAxis.around(results.comparisons),
        style=_asset("style.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _studies(results: Results) -> Iterator[_Study]:
    cells = {cell.id: cell for cell in results.cells}
    for pair in results.comparisons:
        baseline, candidate = cells[pair.baseline], cells[pair.candidate]
        shared, before, after = tables.sides(baseline, candidate)
        names = tables.headings(baseline, candidate)
        sides = [_side(names[0], baseline), _side(names[1], candidate)]
        yield _Study(shared or after, sides, tables.matched(pair, baseline, candidate), pair, f"{before} → {after}")
    compared = {name for pair in results.comparisons for name in (pair.baseline, pair.candidate)}
    for cell in results.cells:
        if cell.cost and cell.id not in compared:
            yield _Study(cell.id, [_side("cost", cell)], [[operator] for operator in cell.operators])


def _side(name: str, cell: CellResult) -> _StudySide:
    assert cell.cost
    return _StudySide(name, cell, cell.cost, by_category(cell.operators))


def _asset(name: str) -> str:
    return resources.files("orchestrator.report").joinpath("assets", name).read_text(encoding="utf-8")


def _compiled_templates() -> jinja2.BytecodeCache | None:
    """Compiling them is a fifth of a cached run. Jinja keeps them in a temporary folder that is this user's alone."""
    import jinja2

    class Optional(jinja2.FileSystemBytecodeCache):
        def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
            with suppress(OSError):
                super().dump_bytecode(bucket)

    with suppress(OSError, RuntimeError):
        return Optional(pattern=f"orchestrator-{__version__}-%s.cache")
    return None


@functools.cache
def _template() -> jinja2.Template:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        bytecode_cache=_compiled_templates(),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: text.printable(value) if type(value) is str else value,
    )
    environment.globals.update(gate=gate, tables=tables, text=text, wording=wording, version=__version__)
    environment.globals.update(distributions=distributions, percent=percent)
    return environment.get_template("page.html.j2")
