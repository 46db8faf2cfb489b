"""The model's source with its cost in the margin.

The text is private. It is read from beside the ETRecord, and reaches `report.html` only when it is asked for.
Otherwise it goes into a script that the page loads from its own folder. A page that is sent on has only line numbers.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator import digests
from orchestrator.analysis import modules
from orchestrator.report import locations
from orchestrator.report.text import printable
from orchestrator.results import AnalyzedCell, CellResult, Operator

SUFFIX = ".sources"
SCRIPT = "report-source.js"  # No pattern of the CI workflows' artifacts matches either name.

_CONTEXT = 2
_LEAST_SHARE = 0.001
_MOST_OPERATORS = 3
_HEADER = re.compile(r"\s*(class|def) ")

Texts = Mapping[str, Mapping[str, str]]  # By cell and by file.


@dataclass(frozen=True)
class SourceLine:
    """`costs` has one for each side. `operators` names what the line ran on the last side."""

    number: int
    text: str
    costs: list[float | None]
    operators: str
    follows_a_gap: bool


@dataclass(frozen=True)
class Listing:
    """`digest` is that of the file's text, and is empty if the text is not known.

    `sides` are the cells that ran this very text. Another's line numbers would mean other lines.
    """

    file: str
    digest: str
    sides: list[CellResult]
    cost: float
    lines: list[SourceLine]

    @property
    def largest(self) -> float:
        return max(line.costs[-1] or 0 for line in self.lines)


def read(cells: Iterable[CellResult]) -> Texts:
    """The files as they were exported. A report is still due where they are missing, as in a shard from CI."""
    by_path: dict[str, Mapping[str, str]] = {}
    texts = {}
    for cell in cells:
        # The .pte that old results name may have been replaced since. The ETRecord was found beside the trace.
        beside = cell.etrecord if isinstance(cell, AnalyzedCell) else cell.pte and cell.pte.path
        if beside and cell.modules:
            if beside not in by_path:
                by_path[beside] = _files(Path(beside).with_suffix(SUFFIX))
            texts[cell.id] = by_path[beside]
    return texts


def _files(path: Path) -> dict[str, str]:
    with suppress(OSError, ValueError, AttributeError):
        return {name: text for name, text in json.loads(path.read_bytes()).items() if isinstance(text, str)}
    return {}


def listings(sides: Sequence[CellResult], texts: Texts) -> list[Listing]:
    """For each file that holds a line worth reading on the last side, the costliest first."""
    last = sides[-1]
    rows = {cell.id: _by_file_and_line(cell.operators) for cell in sides}
    least = _LEAST_SHARE * sum(row.cost for row in last.operators)
    found = []
    for file, own in rows[last.id].items():
        text = texts.get(last.id, {}).get(file)
        alike = [cell for cell in sides[:-1] if _ran_the_same(cell, last, file, texts)] + [last]
        if costly := [number for number, line in own.items() if sum(row.cost for row in line) >= least]:
            found.append(
                Listing(
                    file=file,
                    digest=digests.of_json(text)[:16] if text else "",
                    sides=alike,
                    cost=sum(row.cost for line in own.values() for row in line),
                    lines=list(_lines(costly, text, [rows[cell.id].get(file, {}) for cell in alike])),
                )
            )
    return sorted(found, key=lambda listing: -listing.cost)


def _ran_the_same(one: CellResult, other: CellResult, file: str, texts: Texts) -> bool:
    first, second = (texts.get(cell.id, {}).get(file) for cell in (one, other))
    if first and second:
        return first == second
    return one.pte is not None and one.pte == other.pte


def _by_file_and_line(rows: Iterable[Operator]) -> dict[str, dict[int, list[Operator]]]:
    found: dict[str, dict[int, list[Operator]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        file, _, number = (row.source or "").rpartition(":")
        if number.isdecimal():
            found[file][int(number)].append(row)
    return found


def _lines(
    costly: Sequence[int], text: str | None, sides: Sequence[Mapping[int, list[Operator]]]
) -> Iterator[SourceLine]:
    code = dict(enumerate(text.removesuffix("\n").split("\n"), 1)) if text else {}
    numbers = set(costly)
    for number in code.keys() & costly:
        numbers.update(code.keys() & range(number - _CONTEXT, number + _CONTEXT + 1), _headers(code, number))
    numbers.update([number + 1 for number in numbers if number + 2 in numbers and number + 1 in code])
    first = min(numbers)
    for number in sorted(numbers):
        ran = list(modules.by_op(sides[-1].get(number, ())))
        yield SourceLine(
            number=number,
            text=printable(code.get(number, "").expandtabs()),
            costs=[sum(row.cost for row in side[number]) if number in side else None for side in sides],
            operators=", ".join(map(locations.operator, ran[:_MOST_OPERATORS]))
            + ", ..." * (len(ran) > _MOST_OPERATORS),
            follows_a_gap=number > first and number - 1 not in numbers,
        )


def _headers(code: Mapping[int, str], number: int) -> Iterator[int]:
    """The lines that open the functions and classes around it."""
    indent = _indent(code[number])
    for earlier in range(number - 1, 0, -1):
        if _indent(code[earlier]) < indent and _HEADER.match(code[earlier]):
            indent = _indent(code[earlier])
            yield earlier


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def script(shown: Iterable[Listing]) -> str | None:
    """Only the lines that the page lists, under each file's digest so that no other run's page takes them."""
    lines: dict[str, dict[int, str]] = defaultdict(dict)
    for listing in shown:
        if listing.digest:
            lines[listing.digest] |= {line.number: line.text for line in listing.lines}
    if not lines:
        return None
    return f"// Lines of the model's source, which report.html shows.\nshowSource({json.dumps(lines)});\n"
