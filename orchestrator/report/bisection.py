"""A bisect's answer in words, for the terminal and the bug report alike."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from orchestrator.analysis import tables
from orchestrator.report import plot
from orchestrator.report.text import counted, printable
from orchestrator.results import Change
from orchestrator.results.bisection import Bisection, Crossing, Side, Tested

Line = tuple[str, str | None]

REPORT = "bug-report.md"
_MOST_FILES = 20
_SIDES: dict[Side, str] = {
    "export": "The export changed.",
    "runtime": "The runtime changed.",
    "both": "It takes the new export and the new runtime together.",
    "either": "The new export and the new runtime each show it alone.",
    "unknown": "Crossing the export and the runtime does not tell which of them changed.",
}


def short(revision: str) -> str:
    return revision[:12] if re.fullmatch(r"[0-9a-f]{40}", revision) else revision


def blamed(found: Bisection) -> Iterator[str]:
    for each in found.blamed:
        about = ", ".join(filter(None, [each.author, each.date]))
        yield f"{each.commit or ''} {each.title or each.revision}".strip() + f" ({about})" * bool(about)


def headline(found: Bisection) -> str:
    noun = "release" if found.narrow else "commit"
    what = f"first {noun} that behaves like the {'good' if found.reverse else 'bad'} end"
    if found.first:
        return f"{short(found.first)} is the {what}"
    return f"One of {counted(len(found.suspects), noun)} is the {what}"


def explanation(found: Bisection) -> Iterator[str]:
    if not found.first:
        yield "Only the last of them has a verdict. The others were untestable, skipped or inconclusive."
    if found.reverse:
        yield "The history that the ends share behaves like the bad end. So this is the change that the bad end lacks."
    yield _SIDES[found.side]


def boundary(found: Bisection) -> list[list[str]]:
    """What was seen just before the change, and just after."""
    tested = {each.revision: each for each in found.tested}
    sides = {"Before": found.parent, "After": found.blamed[-1].revision}
    return [[label, short(name), seen(tested[name])] for label, name in sides.items() if name]


def seen(test: Tested | Crossing) -> str:
    return " ".join(test.seen.split()) + " (cached)" * test.cached


def crossings(found: Bisection) -> list[list[str]]:
    return [[short(each.exported_by), short(each.run_by), each.verdict, seen(each)] for each in found.crossings]


def changes(found: Bisection) -> dict[str, list[list[str]]]:
    def rows(some: Sequence[Change]) -> list[list[str]]:
        return [[each.input, short(each.before or "none"), short(each.after or "none")] for each in some]

    kinds = {"Pins": found.pins, "Submodules": found.submodules, "Operators": found.operators}
    return {title: rows(some) for title, some in kinds.items() if some}


def files(found: Bisection) -> list[str]:
    more = len(found.files) - _MOST_FILES
    return [*found.files[:_MOST_FILES], *([f"and {more:,} more"] if more > 0 else [])]


def history(found: Bisection) -> list[list[str]]:
    """The tests in the history's order. If there is a metric, its bars make a plot."""
    tested = plot.in_order(found)
    return [
        [short(each.revision), each.verdict, *filter(None, [bar]), seen(each) + f" [{each.role}]" * bool(each.role)]
        for each, bar in zip(tested, plot.bars(tested), strict=True)
    ]


def caveats(found: Bisection) -> list[str]:
    said = " ".join([found.unit or "", *(each.after or "" for each in found.operators)])
    applies = {
        tables.NOT_LATENCY: "emulated" in said,
        "An estimated figure comes from a model of the hardware, not from a run.": "estimated" in said,
        "Each time was taken in turns with the slower end, and is scaled to that end's.": "measured" in said,
    }
    return [*found.notes, *(text for text, needed in applies.items() if needed)]


def lines(found: Bisection) -> Iterator[Line]:
    """Each with its colour."""
    yield from _block(f"Tested: {found.question} of {found.cell}", history(found))
    yield headline(found), "bold"
    yield from ((f"  {line}", None) for line in blamed(found))
    yield from _block(" ".join(explanation(found)), boundary(found))
    if found.crossings:
        yield from _block("Deliberate mismatches", [["export of", "runner of", "like", ""], *crossings(found)])
    for title, rows in changes(found).items():
        yield from _block(title, [[name, before, "->", after] for name, before, after in rows])
    yield from _block("Changed files that a step read", [[name] for name in files(found)])
    yield from ((text, "yellow") for text in caveats(found))
    yield f"A bug report is in {Path(found.directory, REPORT)}", None
    if found.narrow:
        yield "To narrow this to a commit:", None
        yield f"  {found.narrow}", "bold"


def _block(title: str, rows: Sequence[Sequence[str]]) -> Iterator[Line]:
    if rows:
        yield title, None
        plain = [[printable(text).replace("\n", " ") for text in row] for row in rows]
        yield from ((f"  {line}", None) for line in tables.columns(plain, "<" * len(rows[0])))
        yield "", None
