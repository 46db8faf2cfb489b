"""A bisect's answer as Markdown that can be pasted into an issue. It needs no other file."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from orchestrator import __version__
from orchestrator.analysis.tables import columns
from orchestrator.report import bisection
from orchestrator.report.markdown import bullets, inert, section, table
from orchestrator.report.text import printable
from orchestrator.results.bisection import Bisection

FILE = bisection.REPORT
_LONGEST_FILE = 10_000


def render(found: Bisection, quoted: Mapping[str, str]) -> str:
    """`quoted` has the files that the commands need, by name."""
    crossed = bisection.crossings(found)
    history = bisection.history(found)
    blocks = [
        f"# {inert(found.question)} of {inert(found.cell)}: {bisection.headline(found)}",
        *bullets(list(bisection.blamed(found))),
        " ".join(bisection.explanation(found)),
        table(["", "Revision", "Seen"], bisection.boundary(found), "<<<"),
        *section("Deliberate mismatches", _tables(["Export of", "Runner of", "Behaves like", "Seen"], crossed)),
        *(
            block
            for title, rows in bisection.changes(found).items()
            for block in section(title, _tables(["Name", "Before", "After"], rows))
        ),
        *section("Changed files that a step read", bullets(bisection.files(found))),
        *section("Revisions tested", [_fenced("\n".join(columns(history, "<" * len(history[0]))), "text")]),
        *section("Notes", bullets(bisection.caveats(found))),
        *section("To reproduce", list(_reproduction(found, quoted))),
    ]
    return "\n\n".join(blocks) + "\n"


def _reproduction(found: Bisection, quoted: Mapping[str, str]) -> Iterator[str]:
    yield f"With orchestrator {__version__}:"
    yield _fenced("\n".join(found.commands), "sh")
    if found.narrow:
        yield "To narrow it to a commit:"
        yield _fenced(found.narrow, "sh")
    for name, text in quoted.items():
        if len(text) > _LONGEST_FILE:
            yield f"{inert(name)} is too long to quote."
        else:
            yield f"{inert(name)}:"
            yield _fenced(text.expandtabs().strip("\n"), "python" if name.endswith(".py") else "yaml")


def _tables(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    return [table(header, rows, "<" * len(header))] if rows else []


def _fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{printable(text)}\n{fence}"
