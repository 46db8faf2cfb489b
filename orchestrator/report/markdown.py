"""Results as Markdown, for a pull request or a CI job's summary."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from orchestrator.analysis import tables
from orchestrator.report import answer, gate, locations, shipping, wording
from orchestrator.report.text import counted, printable, size
from orchestrator.results import CellResult, Results

_LOG_LINES = 20
_COMMENT_BYTES = 60_000  # GitHub takes a comment of 65,536 characters.
_BRIEF_ROWS = 25
# Markup, GitHub's additions to it, and what starts a link. An underscore inside a word is none of these.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$@#]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[-+=]")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")


def render(results: Results) -> str:
    blocks = ["# ExecuTorch results", _tally(results), *_answer(results)]
    blocks += [*section("Gate", list(_gate(results))), *_details(results)]
    return "\n\n".join(blocks) + "\n"


def brief(results: Results) -> str:
    """For a pull request: the verdict and its causes, with all else folded away. It always fits in a comment."""
    verdict = {0: "passed", 1: "failed"}.get(results.exit_status, "could not finish")
    causes = [group[0] for group in wording.causes(results.cells) if group[0].status != "skipped"]
    faults = [f"{cell.id} {'failed' if cell.status == 'failed' else 'met an error'}: {cell.reason}" for cell in causes]
    qualified = [cell for cell in results.cells if wording.tone(cell) == "qualified"]
    if qualified and not results.exit_status:
        verdict += f", but {counted(len(qualified), 'cell')} had no full check"
    faults += [f"{cell.id} {tables.status(cell)}" for cell in qualified]
    head = [f"## ExecuTorch: {verdict}", _tally(results), *_gate(results, _BRIEF_ROWS), *_some(faults, _BRIEF_ROWS)]
    head += _answer(results)
    folded = "\n\n".join(["<details><summary>All results</summary>", *_details(results), "</details>"])
    room = _COMMENT_BYTES
    kept = []
    for block in (*head, folded):
        if (needed := len(block.encode())) > room:
            kept.append("The rest is too long for this page. It is in summary.md.")
            break
        kept.append(block)
        room -= needed
    return "\n\n".join(kept) + "\n"


def _tally(results: Results) -> str:
    return " ".join([f"{wording.tally(results.cells)}.", *wording.caveats(results.cells)])


def _answer(results: Results) -> Iterator[str]:
    yield from (f"**{inert(choice)}**" for choice in shipping.sentences(results.cells))
    yield from map(inert, filter(None, (answer.project(results), *answer.sentences(results))))
    if hints := list(answer.hint_lines(results)):
        yield "**What to change first**"
        yield from bullets(hints)


def _gate(results: Results, most: int | None = None) -> Iterator[str]:
    if results.gate:
        yield f"**{inert(gate.headline(results.gate))}**"
        if rows := gate.rows(results):
            yield table(gate.HEADER, rows[:most], "<<>>>>")
            if more := len(rows) - len(rows[:most]):
                yield f"summary.md has {counted(more, 'more row')}."
        yield from _some([*gate.losses(results.gate), *gate.movements(results.gate), *gate.notes(results.gate)], most)


def _some(lines: Sequence[str], most: int | None) -> list[str]:
    more = len(lines) - len(lines[:most])
    return bullets([*lines[:most], *([f"summary.md has {more:,} more."] if more else [])])


def _details(results: Results) -> list[str]:
    cells = results.cells
    return [
        *section("Comparisons", list(_comparisons(results))),
        *section("Cells", list(_cells(cells))),
        *section("Where the cost goes", bullets([f"{c.id}: {text}" for c in cells if (text := wording.remaining(c))])),
        *section("Kernel traces", list(_kernels(cells))),
        *section(
            "Microcontrollers and NPUs",
            bullets([f"{c.id}: {name}: {text}" for c in cells for name, text in wording.embedded(c)]),
        ),
        *section(
            "Generated text",
            bullets([f"{c.id}: {name}: {text}" for c in cells for name, text in wording.generation(c)]),
        ),
        *section("Cells that did not pass", list(_failures(cells))),
        *section("Sources", bullets(list(dict.fromkeys(line for cell in cells for line in _sources(cell))))),
    ]


def _comparisons(results: Results) -> Iterator[str]:
    cells = {cell.id: cell for cell in results.cells}
    rows, notes = [], []
    for pair in results.comparisons:
        before, after = cells[pair.baseline], cells[pair.candidate]
        assert before.cost and after.cost
        rows.append(
            [after.id, before.id, tables.outcome(pair, after.cost.unit), wording.label(before.cost, after.cost)]
        )
        notes += [f"{after.id}: {note}" for note in tables.comparison_notes(pair, after.cost.unit)]
        if pair.modules:
            notes.append(f"{after.id}: {locations.moved(pair.modules, tables.measure(after.cost))}")
    if rows:
        yield table(["Cell", "Compared with", "Result", "In"], rows, "<<<<")
    yield from bullets(notes)


def _cells(cells: Sequence[CellResult]) -> Iterator[str]:
    def timing(name: str) -> list[str]:
        return [tables.amount(getattr(c.cost, name), c.cost.unit) if c.cost else "-" for c in cells]

    columns: dict[str, list[str]] = {
        "Cell": [cell.id for cell in cells],
        "Status": [tables.status(cell) for cell in cells],
        "Median": timing("median"),
        "p90": timing("p90"),
        "First": timing("first"),
        "Load": timing("load"),
        "In": [wording.label(cell.cost) if cell.cost else wording.figure(cell) for cell in cells],
        "Peak memory": ["-" if cell.peak_memory is None else size(cell.peak_memory) for cell in cells],
        "Delegated": ["-" if cell.delegated_share is None else f"{cell.delegated_share:.1%}" for cell in cells],
        "Max error": [wording.max_error(cell) for cell in cells],
        "Metric": [tables.score(cell) or "-" for cell in cells],
    }
    shown = {name: values for name, values in columns.items() if set(values) != {"-"}}
    align = "".join("<" if name in ("Cell", "Status", "In", "Metric") else ">" for name in shown)
    yield table(list(shown), list(zip(*shown.values(), strict=True)), align)
    yield from bullets([f"{cell.id}: {note}" for cell in cells for note in tables.notes(cell)])


def _kernels(cells: Sequence[CellResult]) -> Iterator[str]:
    for group in wording.kernel_traces(cells).values():
        yield from bullets([f"{cell.id} chose {', '.join(cell.kernels) or 'no named kernel'}" for cell in group])


def _failures(cells: Sequence[CellResult]) -> Iterator[str]:
    for group in wording.causes(cells):
        first = group[0]
        yield f"**{first.status}:** {inert(', '.join(cell.id for cell in group))}"
        yield from (inert(text) for text in (first.reason, first.remedy) if text)
        if log := wording.log_tail(first, _LOG_LINES):
            yield fenced(log, "text")


def _sources(cell: CellResult) -> Iterator[str]:
    if cell.commit:
        changed = f", with uncommitted changes to {', '.join(cell.uncommitted)}" if cell.uncommitted else ""
        yield f"{cell.revision} is commit {cell.commit}{changed}."
    if cell.torch:
        yield f"{cell.revision} exported with torch {cell.torch}."
    if cell.device:
        yield f"{cell.experiment} ran on {wording.device(cell.device)}."
    if cell.runner and not cell.runner.sealed:
        yield f"The build of {cell.runner.preset} was not sealed."


def section(title: str, blocks: Sequence[str]) -> list[str]:
    return [f"## {title}", *blocks] if blocks else []


def bullets(lines: Sequence[str]) -> list[str]:
    return ["\n".join(f"- {inert(line)}" for line in lines)] if lines else []


def table(header: Sequence[str], rows: Sequence[Sequence[str]], align: str) -> str:
    rule = ["---:" if side == ">" else "---" for side in align]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *(map(inert, row) for row in rows)))


def inert(text: str) -> str:
    line = printable(text).replace("\n", " ").strip()
    return line if line == "-" else _LIST_NUMBER.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", line))


def fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{printable(text)}\n{fence}"
