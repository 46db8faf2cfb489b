"""What the reports say of exports: their trade-offs, cases, delegates and memory, as tables of text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from orchestrator.analysis import tables, tradeoffs
from orchestrator.analysis.metrics import model_size
from orchestrator.report.text import counted, size
from orchestrator.results import CellResult
from orchestrator.results.exports import PlannedTensor, Share

_MOST_CASES = 8
_MOST_OPERATORS = 8
_ESTIMATED = "A delegate's tensors are estimated from their shapes and precisions."


@dataclass(frozen=True)
class ExportTable:
    """The first row is the header. `align` has `<` or `>` for each column. One that is `brief` suits a terminal."""

    title: str
    rows: list[list[str]]
    align: str
    brief: bool = True
    note: str = ""


def all_of(cells: Sequence[CellResult]) -> list[ExportTable]:
    programs = list({cell.pte.path: cell for cell in reversed(cells) if cell.pte}.values())[::-1]
    return [
        *map(_tradeoffs, tradeoffs.rivals(cells)),
        *(_cases(cell) for cell in cells if cell.cases),
        *(_delegation(cell) for cell in programs if cell.delegation),
        *_stored(programs),
        *_memory(programs),
        *_savings(cells),
    ]


def _program(cell: CellResult) -> str:
    return f"{cell.revision}/{cell.model}/{cell.export}"


def _tradeoffs(group: Sequence[CellResult]) -> ExportTable:
    first = group[0]
    assert first.cost
    metric = first.score.name if first.score else None
    rows = [["export", "bytes", tables.measure(first.cost), "SQNR", *filter(None, [metric]), ""]]
    for cell in group:
        assert cell.cost
        rows.append(
            [
                cell.export,
                f"{model_size(cell):,}",
                tables.amount(cell.cost.median, cell.cost.unit) + " (cached)" * cell.cost.cached,
                _sqnr(cell),
                *([f"{cell.score.value:.4g}" if cell.score else "-"] if metric else []),
                "; ".join(filter(None, (_recommendation(cell), tables.qualifier(cell)))),
            ]
        )
    if first.score and first.score.eager is not None:
        rows.append(["(the eager model)", "", "", "", f"{first.score.eager:.4g}", ""])
    title = f"Exports of {first.revision}/{first.model} on {first.experiment}/t{first.threads}"
    note = tables.NOT_A_RANKING if first.cost.unit == "instructions" else ""
    return ExportTable(title, rows, "<>>>" + ">" * bool(metric) + "<", note=note)


def _sqnr(cell: CellResult) -> str:
    if cell.max_error == 0:
        return "exact"
    return "-" if cell.sqnr is None else f"{cell.sqnr:.1f} dB"


def _recommendation(cell: CellResult) -> str:
    """For an export that no other improves on. Unless the cost is a time, it says what was counted."""
    if cell.recommended is not None:  # A `min_score` leaves one answer.
        return "the one to ship" * cell.recommended
    if not (cell.unbeaten and cell.cost):
        return ""
    return "best trade-off" if cell.cost.unit == "ms" else f"best trade-off, by {tables.measure(cell.cost)}"


def _cases(cell: CellResult) -> ExportTable:
    shown = sorted(cell.cases, key=lambda case: case.fault is None)[:_MOST_CASES]
    rows = [
        [case.method, case.name, "-" if case.max_error is None else f"{case.max_error:.2g}", case.fault or "passed"]
        for case in shown
    ]
    if rest := len(cell.cases) - len(shown):
        rows.append(["", f"{rest:,} more in results.json", "", ""])
    is_brief = any(case.fault for case in cell.cases)  # That every case passed is no news.
    title = f"{cell.id} was checked on {counted(len(cell.cases), 'case')}"
    return ExportTable(title, [["method", "inputs", "max error", ""], *rows], "<<><", is_brief)


def _delegation(cell: CellResult) -> ExportTable:
    rows = [
        [
            share.backend or "fell back",
            str(share.partitions or "-"),
            f"{sum(share.operators.values()):,}",
            _operators(share),
        ]
        for share in cell.delegation
    ]
    was_only_exported = cell.status == "passed" and not (cell.runner or cell.log)
    is_brief = len(cell.delegation) > 1 or was_only_exported
    return ExportTable(
        f"What ran where in {_program(cell)}", [["backend", "partitions", "operators", ""], *rows], "<>><", is_brief
    )


def _operators(share: Share) -> str:
    ranked = sorted(share.operators.items(), key=lambda item: (-item[1], item[0]))
    names = [f"{count} {name.removeprefix('aten::')}" for name, count in ranked[:_MOST_OPERATORS]]
    return ", ".join(names) + f" and {len(ranked) - len(names)} more kinds" * (len(ranked) > len(names))


def _stored(programs: Sequence[CellResult]) -> Iterator[ExportTable]:
    rows = []
    is_brief = False
    for cell in programs:
        if not (cell.stored and cell.stored.tensors):
            continue
        shares = sorted(cell.stored.by_precision.items(), key=lambda share: -share[1])
        parts = [f"{size(count)} {precision}" for precision, count in shares]
        if (rest := (model_size(cell) or 0) - sum(cell.stored.by_precision.values())) > 0:
            parts.append(f"{size(rest)} graph and padding")
        largest = [f"{size(tensor.size)} {tensor.precision} {tensor.name}" for tensor in cell.stored.tensors[:3]]
        rows.append([_program(cell), ", ".join(parts), "; ".join(largest)])
        is_brief |= any(precision in ("int8", "int4") for precision, _ in shares)
    if rows:
        header = ["program", "by precision", "largest tensors"]
        yield ExportTable("What holds the bytes", [header, *rows], "<<<", is_brief, _ESTIMATED)


def _memory(programs: Sequence[CellResult]) -> Iterator[ExportTable]:
    rows = [
        [_program(cell), arena.method, str(arena.id), f"{arena.size:,}", "; ".join(map(_tensor, arena.largest[:3]))]
        for cell in programs
        for arena in cell.arenas
    ]
    if rows:
        # A cell that failed with no log was refused before its run, as one over its budget is.
        is_brief = any(cell.status == "failed" and not cell.log for cell in programs)
        header = ["program", "method", "arena", "bytes", "largest tensors"]
        yield ExportTable("Planned memory", [header, *rows], "<<>><", is_brief)


def _tensor(tensor: PlannedTensor) -> str:
    return f"{tensor.size:,} {tensor.dtype}{list(tensor.shape)} ({tensor.origin})"


def _savings(cells: Sequence[CellResult]) -> Iterator[ExportTable]:
    rows = {
        runner.path: [f"{cell.revision}/{cell.experiment}", f"{runner.stripped_size:,}", f"{runner.saved_size:,}"]
        for cell in cells
        if (runner := cell.runner) and runner.saved_size is not None and runner.stripped_size
    }
    if rows:
        yield ExportTable("Selective builds", [["runner", "stripped bytes", "bytes saved"], *rows.values()], "<>>")
