"""What the page takes apart: each comparison, each cell that is in none, and each model's exports."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from orchestrator.analysis import tables
from orchestrator.analysis.metrics import model_size
from orchestrator.analysis.operators import by_category
from orchestrator.report import margins
from orchestrator.report.charts import percent
from orchestrator.results import CellResult, Comparison, Cost, Operator, Results
from orchestrator.results.exports import StoredTensor


@dataclass(frozen=True)
class StudySide:
    name: str
    cell: CellResult
    cost: Cost
    categories: dict[str, float]


@dataclass(frozen=True)
class Study:
    """A comparison, or a cell that is in none. Each of `rows` holds one operator as each side has it."""

    title: str
    sides: list[StudySide]
    rows: Sequence[Sequence[Operator | None]]
    listings: list[margins.Listing]
    comparison: Comparison | None = None
    change: str = ""

    @property
    def cells(self) -> list[CellResult]:
        return [side.cell for side in self.sides]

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


def of_results(results: Results, texts: margins.Texts) -> Iterator[Study]:
    cells = {cell.id: cell for cell in results.cells}
    for pair in results.comparisons:
        baseline, candidate = cells[pair.baseline], cells[pair.candidate]
        shared, before, after = tables.sides(baseline, candidate)
        names = tables.headings(baseline, candidate)
        yield Study(
            title=shared or after,
            sides=[_side(names[0], baseline), _side(names[1], candidate)],
            rows=tables.matched(pair, baseline, candidate),
            listings=margins.listings([baseline, candidate], texts),
            comparison=pair,
            change=f"{before} → {after}",
        )
    compared = {name for pair in results.comparisons for name in (pair.baseline, pair.candidate)}
    for cell in results.cells:
        if cell.cost and cell.id not in compared:
            rows = [[operator] for operator in cell.operators]
            yield Study(cell.id, [_side("cost", cell)], rows, margins.listings([cell], texts))


def _side(name: str, cell: CellResult) -> StudySide:
    assert cell.cost
    return StudySide(name, cell, cell.cost, by_category(cell.operators))


@dataclass(frozen=True)
class Export:
    """One export of a model at a revision, with all its cells."""

    name: str
    cells: list[CellResult]

    @property
    def exported(self) -> CellResult | None:
        return next((cell for cell in self.cells if cell.pte), None)

    @property
    def size(self) -> int:
        return model_size(self.exported) if self.exported else 0

    @property
    def by_precision(self) -> list[tuple[str, int]]:
        """The bytes of its constants, the largest part first. Parts under 1% are left out."""
        stored = self.exported.stored if self.exported else None
        parts = sorted(stored.by_precision.items(), key=lambda part: -part[1]) if stored else []
        return [(precision, count) for precision, count in parts if count >= self.size / 100]

    @property
    def largest_tensor(self) -> StoredTensor | None:
        stored = self.exported.stored if self.exported else None
        return max(stored.tensors, key=lambda tensor: tensor.size, default=None) if stored else None

    @property
    def least_accurate(self) -> CellResult | None:
        checked = (cell for cell in self.cells if cell.max_error is not None)
        return max(checked, key=lambda cell: cell.max_error or 0, default=None)


@dataclass(frozen=True)
class Model:
    """A model at a revision. The bars of its exports have one scale for sizes, and one for each kind of cost."""

    name: str
    revision: str
    exports: list[Export]

    def size_bar(self, export: Export) -> float:
        return percent(export.size, max(other.size for other in self.exports))

    def cost_bar(self, cost: Cost) -> float:
        costs = (cell.cost for export in self.exports for cell in export.cells if cell.cost)
        return percent(
            cost.median, max(other.median for other in costs if tables.measure(other) == tables.measure(cost))
        )

    @property
    def counts_instructions(self) -> bool:
        """For several exports, which the reader may take for a ranking."""
        counted = (
            any(cell.cost and cell.cost.unit == "instructions" for cell in export.cells) for export in self.exports
        )
        return sum(counted) > 1


def models(cells: Sequence[CellResult]) -> list[Model]:
    found: dict[tuple[str, str], dict[str, list[CellResult]]] = defaultdict(lambda: defaultdict(list))
    for cell in cells:
        found[cell.model, cell.revision][cell.export].append(cell)
    return [
        Model(name, revision, [Export(export, own) for export, own in exports.items()])
        for (name, revision), exports in found.items()
    ]
