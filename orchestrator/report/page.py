"""Results as one HTML page that needs nothing else: no network, and no script but for sorting."""

from __future__ import annotations

import base64
import functools
import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import resources
from typing import TYPE_CHECKING

from orchestrator import __version__
from orchestrator.analysis import tables
from orchestrator.analysis.operators import by_category
from orchestrator.report import charts, exports, gate, generations, logs, text, wording
from orchestrator.results import CellResult, Comparison, Cost, Operator, Results

if TYPE_CHECKING:
    import jinja2

_LONGEST_HEADING = 20


@dataclass(frozen=True)
class _Side:
    name: str
    cell: CellResult
    cost: Cost
    categories: dict[str, float]


@dataclass(frozen=True)
class _Study:
    """A comparison, or a cell that is in none. Each of `rows` holds one operator as each side has it."""

    title: str
    sides: list[_Side]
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
        texts={cell.id: facts for cell in results.cells if (facts := generations.facts(cell))},
        embedded={cell.id: facts for cell in results.cells if (facts := wording.embedded(cell))},
        exports=exports.all_of(results.cells),
        studies=list(_studies(results)),
        axis=charts.RatioAxis.around(results.comparisons),
        style=_asset("style.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _studies(results: Results) -> Iterator[_Study]:
    cells = {cell.id: cell for cell in results.cells}
    for each in results.comparisons:
        baseline, candidate = cells[each.baseline], cells[each.candidate]
        shared, before, after = wording.sides(baseline, candidate)
        names = (before, after) if max(len(before), len(after)) <= _LONGEST_HEADING else ("baseline", "candidate")
        sides = [_side(names[0], baseline), _side(names[1], candidate)]
        yield _Study(shared or after, sides, tables.matched(each, baseline, candidate), each, f"{before} → {after}")
    compared = {name for each in results.comparisons for name in (each.baseline, each.candidate)}
    for cell in results.cells:
        if cell.cost and cell.id not in compared:
            yield _Study(cell.id, [_side("cost", cell)], [[operator] for operator in cell.operators])


def _side(name: str, cell: CellResult) -> _Side:
    assert cell.cost
    return _Side(name, cell, cell.cost, by_category(cell.operators))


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
    environment.globals.update(charts=charts, logs=logs, tables=tables, text=text, wording=wording, version=__version__)
    environment.globals.update(gate=gate)
    return environment.get_template("page.html.j2")
