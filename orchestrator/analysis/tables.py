"""Results as plain text, for the output folder and the terminal alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from orchestrator.analysis.operators import by_category

if TYPE_CHECKING:  # It takes longer to import than a trace takes to read.
    from orchestrator.results import CellResult, Comparison, Cost, Operator

NOT_LATENCY = (
    "Instruction counts come from an emulator. They are not latency: "
    "one vector or SME instruction does the work of many."
)
NOT_A_RUN = "An estimated figure comes from a model of the hardware, not from a run."
NOT_A_RANKING = "Instruction counts do not say which precision is faster. Only a timing on the device does."
_LONGEST_HEADING = 20
_DIRECTIONS = {"ms": ("faster", "slower")}  # Only time is either of these.


def amount(value: float | None, unit: str) -> str:
    if value is None:
        return "-"
    return f"{value:,.3f}" if unit == "ms" else f"{value:,.0f}"


def measure(cost: Cost) -> str:
    return f"{cost.kind} {cost.unit}"


def times(factor: float) -> str:
    return f"{factor:,.2f}" if factor < 10 else f"{factor:,.1f}"


def quantity(unit: str) -> str:
    """What heads a column of ratios."""
    return "time" if unit == "ms" else unit


def ratio(before: float | None, after: float | None, unit: str) -> str:
    """For a column under `quantity`, such as `5.58x fewer`."""
    if not (before and after and before > 0 and after > 0):
        return "-"
    factor = times(max(before / after, after / before))
    if factor == times(1):
        return f"{factor}x"
    less, more = _DIRECTIONS.get(unit, ("fewer", "more"))
    return f"{factor}x {less if after < before else more}"


def change(comparison: Comparison, unit: str) -> str:
    """What the candidate does, such as `18.2x fewer instructions`."""
    if comparison.verdict == "same":
        return "about as fast" if unit == "ms" else f"about as many {unit}"
    text = ratio(comparison.ratio, 1, unit)
    if unit != "ms":
        text += f" {unit}"
    return f"inconclusive: {text}" if comparison.verdict == "inconclusive" else text


def bounds(comparison: Comparison) -> tuple[float, float] | None:
    """The interval of the factor that `change` gives, which is never below 1."""
    if comparison.interval is None or comparison.ratio >= 1:
        return comparison.interval
    low, high = comparison.interval
    return 1 / high, 1 / low


def outcome(comparison: Comparison, unit: str) -> str:
    ends = [times(end) for end in bounds(comparison) or ()]
    interval = f" ({ends[0]} to {ends[1]})" if len(set(ends)) > 1 else ""
    return change(comparison, unit) + interval


def comparison_notes(comparison: Comparison, unit: str) -> tuple[str, ...]:
    if unit == "instructions" and {"precision", "modules", "operators"} & set(comparison.differences):
        return (*comparison.notes, NOT_A_RANKING)
    return comparison.notes


def qualifier(cell: CellResult) -> str:
    """What must stand beside a cell's status. It is empty for a full check, and for a cell that came to no check."""
    words = []
    if cell.status == "passed" and cell.check != "full":
        words.append("weak check" if cell.check == "weak" else "unchecked")
    if cell.raised_tolerance is not None:
        words.append(f"tolerance {cell.raised_tolerance:g}")
    return ", ".join(words)


def status(cell: CellResult) -> str:
    return ", ".join(filter(None, (cell.status, qualifier(cell))))


def notes(cell: CellResult) -> tuple[str, ...]:
    """All that a reader must know of a cell, each sentence once."""
    return tuple(dict.fromkeys((*cell.weaknesses, *cell.notes)))


def score(cell: CellResult) -> str:
    """The model's metric, with what it is judged by. Empty for a cell that has none."""
    if not (found := cell.score):
        return ""
    others = {"eager": found.eager, "minimum": found.minimum}
    beside = ", ".join(f"{name} {value:.4g}" for name, value in others.items() if value is not None)
    return f"{found.name} {found.value:.4g}" + f" ({beside})" * bool(beside)


def columns(rows: Sequence[Sequence[str]], align: str) -> list[str]:
    """`align` has a `<` or `>` for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(f"{text:{side}{width}}" for text, side, width in zip(row, align, widths, strict=True)).rstrip()
        for row in rows
    ]


def sides(baseline: CellResult, candidate: CellResult) -> tuple[str, str, str]:
    """What two ids share, and what is left of each."""
    left, right = baseline.id.rsplit("/", 4), candidate.id.rsplit("/", 4)  # A revision may hold slashes.
    if len(left) != len(right) or left == right:
        return "", baseline.id, candidate.id
    parts = list(zip(left, right, strict=True))
    return (
        "/".join(a for a, b in parts if a == b),
        "/".join(a for a, b in parts if a != b),
        "/".join(b for a, b in parts if a != b),
    )


def headings(baseline: CellResult, candidate: CellResult) -> tuple[str, str]:
    """A short name for each side of a comparison."""
    _, first, second = sides(baseline, candidate)
    return (first, second) if max(len(first), len(second)) <= _LONGEST_HEADING else ("first", "second")


def matched(
    comparison: Comparison, baseline: CellResult, candidate: CellResult
) -> list[tuple[Operator | None, Operator | None]]:
    return [
        (
            None if pair.baseline is None else baseline.operators[pair.baseline],
            None if pair.candidate is None else candidate.operators[pair.candidate],
        )
        for pair in comparison.operators
    ]


def comparison_report(comparison: Comparison, baseline: CellResult, candidate: CellResult) -> str:
    assert baseline.cost and candidate.cost
    unit = baseline.cost.unit

    def costs(before: float | None, after: float | None) -> list[str]:
        return [amount(before, unit), amount(after, unit), ratio(before, after, unit)]

    total = costs(baseline.cost.median, candidate.cost.median)
    categories = [by_category(cell.operators) for cell in (baseline, candidate)]
    by_kind = [[name, *costs(*(side.get(name) for side in categories))] for name in categories[0] | categories[1]]
    by_operator = [
        [
            *(side.name if side else "-" for side in (before, after)),
            *costs(before.cost if before else None, after.cost if after else None),
            amount(after.sme_instructions if after else None, "instructions"),
            " ".join(after.kernels if after else ()),
        ]
        for before, after in matched(comparison, baseline, candidate)
    ]
    first, second = headings(baseline, candidate)
    header = [first, second, quantity(unit)]
    lines = [
        *columns(
            [
                [first, _named(baseline)],
                [second, _named(candidate)],
                ["differing in", ", ".join(comparison.differences) or "nothing that is recorded"],
                [
                    "cost",
                    f"{measure(baseline.cost)} per inference"
                    + " (cached)" * (baseline.cost.cached or candidate.cost.cached),
                ],
                ["result", f"{second} vs {first}: {outcome(comparison, unit)}"],
            ],
            "<<",
        ),
        *([NOT_LATENCY] if unit == "instructions" else []),
        *comparison_notes(comparison, unit),
        *(f"{cell.id}: {note}" for cell in (baseline, candidate) for note in notes(cell)),
        "",
        *columns([["category", *header], *by_kind, ["total", *total]], "<>>>"),
        "",
        *columns(
            [
                [f"operator of {first}", f"operator of {second}", *header, f"SME of {second}", f"kernels of {second}"],
                *by_operator,
                ["total", "", *total, amount(candidate.sme_instructions, "instructions"), ""],
            ],
            "<<>>>><",
        ),
    ]
    return "\n".join(lines) + "\n"


def _named(cell: CellResult) -> str:
    facts = filter(None, (qualifier(cell), score(cell)))
    return "; ".join((cell.id, *facts))


def with_unit(value: float, unit: str) -> str:
    if unit.endswith(" ms"):
        return f"{value:,.4g} {unit}" if value < 1 else f"{value:,.3f} {unit}"
    if not unit:
        return f"{value:.4g}"
    return f"{value:,.0f} {unit.removesuffix('s') if value == 1 else unit}"
