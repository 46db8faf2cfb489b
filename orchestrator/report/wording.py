"""What the reports say of a cell, worded once so that every format agrees."""

from __future__ import annotations

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from orchestrator.analysis import tables
from orchestrator.analysis.operators import by_category
from orchestrator.report import hotspots, locations
from orchestrator.report.text import counted, printable, size
from orchestrator.results import Advice, AnalyzedCell, CellResult, Comparison, Cost, Device, Footprint
from orchestrator.results.exports import Generation

_PASSES = {"full": "passed", "weak": "passed with a weak check", "none": "passed unchecked"}
_ROUTES = {"sdk": "on the release's C++ SDK", "source": "from source", "python": "the wheel's Python runtime"}

_LOG_BYTES = 16_000
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")


def label(*costs: Cost) -> str:
    """What must stand beside figures taken from these costs."""
    measures = " and ".join(dict.fromkeys(map(tables.measure, costs)))
    cached = {cost.cached for cost in costs}
    if True not in cached:
        return measures
    return measures + (", cached" if len(cached) == 1 else ", one side cached")


def figure(cell: CellResult) -> str:
    """A cell's cost with its label, or why it has none."""
    if cell.cost:
        return f"{tables.amount(cell.cost.median, cell.cost.unit)} {label(cell.cost)}"
    if cell.status != "passed":
        return "no cost"
    if cell.mode == "xnntrace":
        return "kernel trace, not timed"
    return "the runner gave no timings" if cell.runner else "not timed"


def footprint(used: Footprint) -> str:
    sizes = {"flash": used.flash, "SRAM" if used.kind == "estimated" else "RAM": used.ram, "DRAM": used.dram or None}
    return f"{used.kind}: " + ", ".join(
        f"{size(amount)} of {name}" for name, amount in sizes.items() if amount is not None
    )


def embedded(cell: CellResult) -> list[tuple[str, str]]:
    """What only a cell for a microcontroller or an NPU has to say."""
    lines = [("Memory", footprint(cell.footprint))] if cell.footprint else []
    for index, values in enumerate(cell.outputs):
        shown = ", ".join("not finite" if value is None else repr(float(f"{value:.4g}")) for value in values[:8])
        lines.append((f"Output {index}", shown + ", ..." * (len(values) > 8)))
    has_no_cpu = cell.outputs and not cell.runner  # A tool computed the outputs, on no processor of the target's.
    stayed = Counter((operator.name, operator.reason) for operator in (() if has_no_cpu else cell.on_cpu))
    lines += [
        ("On the CPU", f"{name}{f' ({count} times)' * (count > 1)}. {why}") for (name, why), count in stayed.items()
    ]
    return lines + advice(cell.advice)


def advice(results: Iterable[Advice]) -> list[tuple[str, str]]:
    lines = []
    for result in results:
        lines.append((f"MLIA on {result.topic}", f"{result.status}, {result.kind} by {result.producer}"))
        lines += [(f"MLIA's {found.severity}", found.message) for found in result.findings]
    return lines


def median(cell: CellResult) -> str:
    assert cell.cost
    if not (processes := len(cell.cost.process_medians)) and len(cell.cost.samples) == 1:
        return figure(cell)
    among = f" in {processes:,} process{'es' * (processes > 1)}" if processes else ""
    return f"{figure(cell)}; the median of {counted(len(cell.cost.samples), 'inference')}{among}"


def max_error(cell: CellResult) -> str:
    return "-" if cell.max_error is None else f"{cell.max_error:.1e}"


def tone(cell: CellResult) -> str:
    """Its status, except that only a full check earns the colour of `passed`."""
    return "qualified" if cell.status == "passed" and cell.check != "full" else cell.status


def interval(comparison: Comparison) -> str:
    if (bounds := tables.bounds(comparison)) is None:
        return "no interval"
    low, high = bounds
    digits = 2 if high - low >= 0.01 else 4
    return "no spread" if low == high else f"{low:.{digits}f} to {high:.{digits}f}"


def tally(cells: Sequence[CellResult]) -> str:
    if not (statuses := Counter(map(_tallied, cells))):
        return "No cells"
    return f"{counted(len(cells), 'cell')}: {', '.join(f'{count} {status}' for status, count in statuses.items())}"


def _tallied(cell: CellResult) -> str:
    return _PASSES[cell.check] if cell.status == "passed" else cell.status


def caveats(cells: Iterable[CellResult]) -> list[str]:
    costs = [cell.cost for cell in cells if cell.cost]
    applies = {
        tables.NOT_LATENCY: any(cost.unit == "instructions" for cost in costs),
        tables.NOT_A_RUN: any(cost.kind == "estimated" for cost in costs),
    }
    return [text for text, needed in applies.items() if needed]


def footnotes(cells: Iterable[CellResult]) -> dict[str, int]:
    """Each of the cells' notes once, with its number."""
    notes = dict.fromkeys(note for cell in cells for note in tables.notes(cell))
    return {note: number for number, note in enumerate(notes, 1)}


def remaining(cell: CellResult) -> str | None:
    """Where a cell's cost goes, and so where to look next. None if it has no operators."""
    if not (cell.cost and cell.cost.median and cell.operators):
        return None
    total = cell.cost.median
    categories = [
        f"{name} {cost / total:.0%}" for name, cost in by_category(cell.operators).items() if cost >= total / 100
    ]
    kind = hotspots.by_kind([cell])[0]
    sentences = [
        f"Of {figure(cell)}: {', '.join(categories)}.",
        f"The costliest kind of operator is {kind.name}, at {kind.main.cost / total:.0%} "
        f"in {counted(len(kind.rows), 'row')}.",
    ]
    if cell.modules:
        top = hotspots.by_module([cell])[0]
        place = locations.place(top.name, None, top.main.op)
        sentences.append(f"The largest part, {top.main.cost / total:.0%}, is {place}.")
    if with_sme := sum(operator.cost for operator in cell.operators if operator.sme_instructions):
        sentences.append(f"Work that uses no SME instruction takes {1 - with_sme / total:.0%}.")
    if cell.delegated_share is not None and cell.delegated_share < 0.95:
        sentences.append(f"{1 - cell.delegated_share:.0%} lies outside any delegate.")
    return " ".join(sentences)


def causes(cells: Iterable[CellResult]) -> list[list[CellResult]]:
    """The cells that did not pass. Those with one cause are together, so that it is told once."""
    found: dict[tuple[str, str | None], list[CellResult]] = defaultdict(list)
    for cell in cells:
        if cell.status != "passed":
            found[cell.status, cell.reason].append(cell)
    return list(found.values())


def kernel_traces(cells: Iterable[CellResult]) -> dict[str, list[CellResult]]:
    """The passed `xnntrace` cells. Those of one program are together, since they are the sides to compare."""
    found: dict[str, list[CellResult]] = defaultdict(list)
    for cell in cells:
        if cell.mode == "xnntrace" and cell.status == "passed":
            found[f"{cell.revision}/{cell.model}/{cell.export}"].append(cell)
    return found


def device(used: Device) -> str:
    return f"{used.name} ({used.kind}, {used.system} on {used.machine}, {'with' if used.sme2 else 'without'} SME2)"


def origin(cell: CellResult) -> list[tuple[str, str]]:
    """What a cell's numbers came from, as far as it is known."""
    return [(name, value) for name, value in (*_software(cell), *_measurement(cell)) if value]


def _software(cell: CellResult) -> Iterator[tuple[str, str | None]]:
    yield "Commit", cell.commit and f"{cell.commit} ({cell.revision})"
    yield "Uncommitted files", ", ".join(cell.uncommitted)
    yield "Exported with", cell.torch and f"torch {cell.torch}"
    yield "Program", f"{size(cell.pte.size)}, SHA-256 {cell.pte.sha256}" if cell.pte else None
    if runner := cell.runner:
        sealed = "built in a sealed container" if runner.sealed else "not sealed"
        stripped = "" if runner.stripped_size is None else f" ({size(runner.stripped_size)} stripped)"
        yield "Runner", f"{runner.preset}, {_ROUTES[runner.route]}, {sealed}"
        yield "Runner's file", f"{size(runner.size)}{stripped}, SHA-256 {runner.sha256}"
        yield "Runner's image", runner.image
        yield "Toolchain", ", ".join(f"{name} {version}" for name, version in runner.toolchain.items())


def _measurement(cell: CellResult) -> Iterator[tuple[str, str | None]]:
    yield "Target", cell.target
    yield "Host", cell.host
    yield "NPU", cell.npu
    yield "Threads", str(cell.threads or "")
    if cell.device:
        yield "Device", device(cell.device)
        yield "Device's identity", "; ".join(f"{name}: {value}" for name, value in cell.device.identity.items())
    states = cell.conditions
    yield "Temperature", _span([state.celsius for state in states], " °C")
    yield "Thermal status", _span([state.thermal_status for state in states], "")
    yield "Clock speed", _span([state.megahertz for state in states], " MHz")
    yield "Clock limit", _span([state.megahertz_limit for state in states], " MHz")
    if waited := sum(state.waited_seconds for state in states):
        yield "Waited to cool", f"{waited:,.0f} s"
    if cell.score:
        yield "Metric", f"{tables.score(cell)}, on {counted(cell.score.samples, 'sample')}"
    yield "Cost", median(cell) if cell.cost else None
    if isinstance(cell, AnalyzedCell):
        yield "Trace", cell.trace
    yield "Folder", cell.directory


def _span(readings: Iterable[float | None], unit: str) -> str | None:
    if not (known := [reading for reading in readings if reading is not None]):
        return None
    return " to ".join(dict.fromkeys(f"{round(end, 1):,g}" for end in (min(known), max(known)))) + unit


def log_tail(cell: CellResult, lines: int) -> str:
    """Empty if there is no log to read: a report is still due without one."""
    if not cell.log:
        return ""
    try:
        with Path(cell.log).open("rb") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_BYTES))
            found = _COLOUR.sub("", file.read().decode(errors="replace")).splitlines()
    except OSError:
        return ""
    cut = ["[...]"] if start or len(found) > lines else []
    return printable("\n".join([*cut, *found[-lines:]]).expandtabs())


def generation(cell: CellResult) -> list[tuple[str, str]]:
    if not (said := cell.generation):
        return []
    lines = [
        ("Prompt", f"{_quoted(said.prompt)} ({counted(said.prompt_tokens, 'token')})"),
        ("Text", f"{_quoted(said.text)} ({counted(len(said.tokens), 'token')})"),
        *_eager_text(said),
    ]
    if cell.pte:
        error = "" if cell.max_error is None else f", with logits off by {cell.max_error:.2g} at most"
        lines.append(("Program", size(cell.pte.size) + error + f" (SQNR {cell.sqnr or 0:.1f} dB)" * bool(cell.sqnr)))
    if cost := cell.cost:
        rate = f", or {said.tokens_per_second:,.1f} tokens per second" if said.tokens_per_second else ""
        for name, value, more in (("First token", said.first_token, ""), ("Each further one", said.per_token, rate)):
            if value is not None:
                lines.append((name, f"{tables.amount(value, cost.unit)} {label(cost)}{more}"))
    return lines


def _eager_text(said: Generation) -> list[tuple[str, str]]:
    if said.eager_tokens is None or said.eager_text is None:
        return []
    if said.tokens == said.eager_tokens:
        return [("Eager model", "chose the very same tokens")]
    same = next((n for n, (a, b) in enumerate(zip(said.tokens, said.eager_tokens, strict=False)) if a != b), 0)
    lines = [("Eager model", f"{_quoted(said.eager_text)}, which differs from it at token {same + 1}")]
    if said.agreeing is not None:
        lines.append(("Fed those tokens", f"it chooses {said.agreeing} of the {len(said.eager_tokens)} too"))
    return lines


def _quoted(text: str) -> str:
    return printable(json.dumps(text, ensure_ascii=False))
