"""Results as plain text, for the output folder and the terminal alike."""

from __future__ import annotations

from collections.abc import Sequence

from orchestrator.analysis.operators import by_category
from orchestrator.results import CellResult, Comparison, Cost, Operator

NOT_LATENCY = (
    "Instruction counts come from an emulator. They are not latency: one SME instruction does the work of many."
)


def amount(value: float | None, unit: str) -> str:
    if value is None:
        return "-"
    return f"{value:,.3f}" if unit == "ms" else f"{value:,.0f}"


def measure(cost: Cost) -> str:
    return f"{cost.kind} {cost.unit}"


def ratio(before: float | None, after: float | None) -> str:
    return f"{before / after:.2f}x" if before and after and before > 0 and after > 0 else "-"


def outcome(comparison: Comparison) -> str:
    bounds = [f"{each:.2f}" for each in comparison.interval or ()]
    interval = f" ({bounds[0]} to {bounds[1]})" if len(set(bounds)) > 1 else ""
    return f"{comparison.ratio:.2f}x {comparison.verdict}{interval}"


def columns(rows: Sequence[Sequence[str]], align: str) -> list[str]:
    """`align` has a `<` or `>` for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(f"{text:{side}{width}}" for text, side, width in zip(row, align, widths, strict=True)).rstrip()
        for row in rows
    ]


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
        return [amount(before, unit), amount(after, unit), ratio(before, after)]

    total = costs(baseline.cost.median, candidate.cost.median)
    categories = [by_category(cell.operators) for cell in (baseline, candidate)]
    by_kind = [[name, *costs(*(side.get(name) for side in categories))] for name in categories[0] | categories[1]]
    by_operator = [
        [
            *(side.name if side else "-" for side in sides),
            *costs(*(side.cost if side else None for side in sides)),
            amount(sides[1].sme_instructions if sides[1] else None, "instructions"),
            " ".join(sides[1].kernels if sides[1] else ()),
        ]
        for sides in matched(comparison, baseline, candidate)
    ]
    header = ["baseline", "candidate", "ratio"]
    lines = [
        *columns(
            [
                ["baseline", baseline.id],
                ["candidate", candidate.id],
                ["differing in", ", ".join(comparison.differences) or "nothing that is recorded"],
                [
                    "cost",
                    f"{measure(baseline.cost)} per inference"
                    + " (cached)" * (baseline.cost.cached or candidate.cost.cached),
                ],
                ["result", f"{outcome(comparison)}, as baseline over candidate"],
            ],
            "<<",
        ),
        *([NOT_LATENCY] if unit == "instructions" else []),
        *comparison.notes,
        *(f"{cell.id}: {note}" for cell in (baseline, candidate) for note in cell.notes),
        "",
        *columns([["category", *header], *by_kind, ["total", *total]], "<>>>"),
        "",
        *columns(
            [
                ["baseline's operator", "candidate's operator", *header, "candidate's SME", "candidate's kernels"],
                *by_operator,
                ["total", "", *total, amount(candidate.sme_instructions, "instructions"), ""],
            ],
            "<<>>>><",
        ),
    ]
    return "\n".join(lines) + "\n"
