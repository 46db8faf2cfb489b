"""Results as JUnit XML: a test for each cell, in a suite for each revision."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from orchestrator.analysis import tables
from orchestrator.report import gate, wording
from orchestrator.report.text import printable
from orchestrator.results import CellResult, Results
from orchestrator.results.gate import Gate

_TAGS = {"failed": "failure", "error": "error", "skipped": "skipped"}
_LOG_LINES = 60


def render(results: Results) -> str:
    cells = {cell.id: cell for cell in results.cells}
    ratios: dict[str, list[str]] = defaultdict(list)
    for pair in results.comparisons:
        costs = [cost for side in (pair.baseline, pair.candidate) if (cost := cells[side].cost)]
        ratios[pair.candidate] += [
            f"{tables.outcome(pair, costs[0].unit)} vs {pair.baseline}, in {wording.label(*costs)}",
            *tables.comparison_notes(pair, costs[0].unit),
        ]
    revisions: dict[str, list[CellResult]] = defaultdict(list)
    for cell in results.cells:
        revisions[cell.revision].append(cell)

    root = Element("testsuites", name="orchestrator", attrib=_counts(results.cells))
    for revision, members in revisions.items():
        suite = _add(root, "testsuite", name=revision, **_counts(members))
        for cell in members:
            _case(suite, cell, ratios[cell.id])
    if results.gate:
        _gate(root, results.gate)
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _case(suite: Element, cell: CellResult, ratios: Sequence[str]) -> None:
    """It has no `time`, which CI would show as seconds whatever the cost's unit."""
    # JUnit has no qualified pass. CI shows the class beside a test's name, and the name must stay the cell's id.
    qualifier = tables.qualifier(cell)
    case = _add(suite, "testcase", classname=cell.model + f" ({qualifier})" * bool(qualifier), name=cell.id)
    properties = _add(case, "properties")
    for name, value in _properties(cell):
        if value is not None:
            _add(properties, "property", name=name, value=str(value))
    if cell.status != "passed":
        details = (cell.reason, cell.remedy, wording.log_tail(cell, _LOG_LINES))
        _add(case, _TAGS[cell.status], "\n\n".join(filter(None, details)), message=cell.reason or cell.status)
    kernels = [f"Kernels: {', '.join(cell.kernels)}"] if cell.kernels else []
    origin = (f"{name}: {value}" for name, value in wording.origin(cell))
    lines = [tables.status(cell), wording.figure(cell), *ratios, *wording.caveats([cell]), *tables.notes(cell)]
    _add(case, "system-out", "\n".join([*lines, *kernels, *origin]))


def _gate(root: Element, outcome: Gate) -> None:
    """A failed test for each regression, or else one that passed. A cell that failed has its own."""
    risen = [check for check in outcome.regressions if check.metric != "outcome"]
    counts = {"tests": len(risen) or 1, "failures": len(risen), "errors": 0, "skipped": 0}
    suite = _add(root, "testsuite", name="gate", **{name: str(count) for name, count in counts.items()})
    for name, count in counts.items():
        root.set(name, str(int(root.attrib[name]) + count))
    for check in risen:
        case = _add(suite, "testcase", classname="gate", name=f"{check.cell} {check.metric}")
        _add(case, "failure", gate.regression(check), message=gate.regression(check))
    if not risen:
        _add(_add(suite, "testcase", classname="gate", name="figures"), "system-out", gate.headline(outcome))


def _properties(cell: CellResult) -> Iterator[tuple[str, object]]:
    yield from ((name, getattr(cell, name)) for name in ("commit", "mode", "max_error", "peak_memory"))
    yield from (("check", cell.check), ("raised_tolerance", cell.raised_tolerance))
    if cell.score:
        yield from (("metric", cell.score.name), ("score", cell.score.value), ("min_score", cell.score.minimum))
    if cell.cost:
        yield from (
            (name, getattr(cell.cost, name)) for name in ("unit", "kind", "cached", "median", "p90", "load", "first")
        )


def _counts(cells: Sequence[CellResult]) -> dict[str, str]:
    found = Counter(cell.status for cell in cells)
    counts = {"tests": len(cells), "failures": found["failed"], "errors": found["error"], "skipped": found["skipped"]}
    return {name: str(count) for name, count in counts.items()}


def _add(parent: Element, tag: str, text: str = "", /, **attributes: str) -> Element:
    """XML cannot hold most control characters, even escaped, and ElementTree would write them all the same."""
    element = SubElement(parent, tag, {name: printable(value) for name, value in attributes.items()})
    element.text = printable(text)
    return element
