"""A bisect's answer: as lines for the terminal, as a plot, and as a bug report in Markdown that needs no other file."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path

from orchestrator import __version__
from orchestrator.analysis import tables
from orchestrator.report import locations
from orchestrator.report.charts import percent
from orchestrator.report.markdown import bullets, fenced, inert, section, table
from orchestrator.report.text import Line, counted, printable
from orchestrator.results import Change
from orchestrator.results.bisection import Bisection, Crossing, Side, Tested

REPORT_FILE = "bug-report.md"
_MOST_FILES = 20
_MOST_MODULES = 10
_SIDES: dict[Side, str] = {
    "export": "The export changed.",
    "runtime": "The runtime changed.",
    "both": "It takes the new export and the new runtime together.",
    "either": "The new export and the new runtime each show it alone.",
    "unknown": "Crossing the export and the runtime does not tell which of them changed.",
}

PLOT_FILE = "plot.svg"
_BAR = 20
_ROW = 22
_TOP = 56
_LEFT = 130
_WIDTH = 330

_LONGEST_FILE = 10_000


def short_revision(revision: str) -> str:
    return revision[:12] if re.fullmatch(r"[0-9a-f]{40}", revision) else revision


def blamed(found: Bisection) -> Iterator[str]:
    for revision in found.blamed:
        about = ", ".join(filter(None, [revision.author, revision.date]))
        yield f"{revision.commit or ''} {revision.title or revision.revision}".strip() + f" ({about})" * bool(about)


def headline(found: Bisection) -> str:
    noun = "release" if found.narrow else "commit"
    what = f"first {noun} that behaves like the {'good' if found.reverse else 'bad'} end"
    if found.first:
        return f"{short_revision(found.first)} is the {what}"
    return f"One of {counted(len(found.suspects), noun)} is the {what}"


def explanation(found: Bisection) -> Iterator[str]:
    if not found.first:
        yield "Only the last of them has a verdict. The others were untestable, skipped or inconclusive."
    if found.reverse:
        yield "The history that the ends share behaves like the bad end. So this is the change that the bad end lacks."
    yield "Your project changed. ExecuTorch was the same throughout." if found.project else _SIDES[found.side]


def boundary(found: Bisection) -> list[list[str]]:
    """What was seen just before the change, and just after."""
    tested = {test.revision: test for test in found.tested}
    sides = {"Before": found.parent, "After": found.blamed[-1].revision}
    return [[label, short_revision(name), seen(tested[name])] for label, name in sides.items() if name]


def seen(test: Tested | Crossing) -> str:
    return " ".join(test.seen.split()) + " (cached)" * test.cached


def crossings(found: Bisection) -> list[list[str]]:
    return [
        [short_revision(crossing.exported_by), short_revision(crossing.run_by), crossing.verdict, seen(crossing)]
        for crossing in found.crossings
    ]


def changes(found: Bisection) -> dict[str, list[list[str]]]:
    def rows(some: Sequence[Change]) -> list[list[str]]:
        return [
            [change.input, short_revision(change.before or "none"), short_revision(change.after or "none")]
            for change in some
        ]

    kinds = {
        "Settings": found.settings,
        "Pins": found.pins,
        "Submodules": found.submodules,
        "Operators": found.operators,
    }
    listed = {title: rows(some) for title, some in kinds.items()} | {"Modules that moved": _modules(found)}
    return {title: some for title, some in listed.items() if some}


def _modules(found: Bisection) -> list[list[str]]:
    def cost(value: float | None) -> str:
        return "none" if value is None else tables.with_unit(value, found.cost_unit)

    return [
        [
            locations.module(one.module, one.op) + f" at {one.source}" * bool(one.source),
            cost(one.before),
            cost(one.after),
        ]
        for one in found.modules[:_MOST_MODULES]
    ]


def files(found: Bisection) -> list[str]:
    more = len(found.files) - _MOST_FILES
    return [*found.files[:_MOST_FILES], *([f"and {more:,} more"] if more > 0 else [])]


def history(found: Bisection) -> list[list[str]]:
    """The tests in the history's order. If there is a metric, its bars make a plot."""
    tested = _in_order(found)
    return [
        [
            short_revision(test.revision),
            test.verdict,
            *filter(None, [bar]),
            seen(test) + f" [{test.role}]" * bool(test.role),
        ]
        for test, bar in zip(tested, _bars(tested), strict=True)
    ]


def caveats(found: Bisection) -> list[str]:
    units = " ".join([found.unit or "", *(change.after or "" for change in found.operators)])
    applies = {
        tables.NOT_LATENCY: "emulated instructions" in units,
        tables.NOT_A_RUN: "estimated" in units,
        "Each time was taken in turns with the slower end, and is scaled to that end's.": "measured ms" in units,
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
    yield f"A bug report is in {Path(found.directory, REPORT_FILE)}", None
    if found.narrow:
        yield "To narrow this to a commit:", None
        yield f"  {found.narrow}", "bold"


def _block(title: str, rows: Sequence[Sequence[str]]) -> Iterator[Line]:
    if rows:
        yield title, None
        plain = [[printable(text).replace("\n", " ") for text in row] for row in rows]
        yield from ((f"  {line}", None) for line in tables.columns(plain, "<" * len(rows[0])))
        yield "", None


def _in_order(found: Bisection) -> list[Tested]:
    return sorted(found.tested, key=lambda test: test.position)


def _bars(tested: Sequence[Tested]) -> list[str]:
    """They run from the least value to the greatest, and are empty if there is no metric."""
    if not (positions := _positions(tested)):
        return [""] * len(tested)
    return [" " if at is None else "█" * (1 + round(at * (_BAR - 1) / 100)) for at in positions]


def plot(found: Bisection) -> str | None:
    """One row a revision, oldest first, so that names and figures need no turning."""
    import jinja2

    if not (positions := _positions(tested := _in_order(found))):
        return None
    blamed = {revision.revision for revision in found.blamed}
    rows = [
        {
            "test": test,
            "x": None if at is None else round(_LEFT + at * _WIDTH / 100, 1),
            "y": _TOP + index * _ROW,
            "is_blamed": test.revision in blamed,
        }
        for index, (test, at) in enumerate(zip(tested, positions, strict=True))
    ]
    template = resources.files("orchestrator.report").joinpath("assets/plot.svg.j2").read_text(encoding="utf-8")
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if isinstance(value, str) else value,
    )
    layout = {"left": _LEFT, "right": _LEFT + _WIDTH, "height": _TOP + len(rows) * _ROW, "row": _ROW}
    return environment.from_string(template).render(found=found, rows=rows, **layout) + "\n"


def _positions(tested: Sequence[Tested]) -> list[float | None]:
    if not (values := [test.value for test in tested if test.value is not None]):
        return []
    low, span = min(values), max(values) - min(values)
    return [None if test.value is None else percent(test.value - low, span) for test in tested]


def bug_report(found: Bisection, quoted: Mapping[str, str]) -> str:
    """`quoted` has the files that the commands need, by name."""
    crossed = crossings(found)
    tested = history(found)
    blocks = [
        f"# {inert(found.question)} of {inert(found.cell)}: {headline(found)}",
        *bullets(list(blamed(found))),
        " ".join(explanation(found)),
        table(["", "Revision", "Seen"], boundary(found), "<<<"),
        *section("Deliberate mismatches", _tables(["Export of", "Runner of", "Behaves like", "Seen"], crossed)),
        *(
            block
            for title, rows in changes(found).items()
            for block in section(title, _tables(["Name", "Before", "After"], rows))
        ),
        *section("Changed files that a step read", bullets(files(found))),
        *section("Revisions tested", [fenced("\n".join(tables.columns(tested, "<" * len(tested[0]))), "text")]),
        *section("Notes", bullets(caveats(found))),
        *section("To reproduce", list(_reproduction(found, quoted))),
    ]
    return "\n\n".join(blocks) + "\n"


def _reproduction(found: Bisection, quoted: Mapping[str, str]) -> Iterator[str]:
    yield f"With orchestrator {__version__}:"
    yield fenced("\n".join(found.commands), "sh")
    if found.narrow:
        yield "To narrow it to a commit:"
        yield fenced(found.narrow, "sh")
    for name, text in quoted.items():
        if len(text) > _LONGEST_FILE:
            yield f"{inert(name)} is too long to quote."
        else:
            yield f"{inert(name)}:"
            yield fenced(text.expandtabs().strip("\n"), "python" if name.endswith(".py") else "yaml")


def _tables(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    return [table(header, rows, "<" * len(header))] if rows else []
