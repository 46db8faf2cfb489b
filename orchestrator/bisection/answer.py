"""From a finished search to its answer: the side that changed, what moved, and how to see it again."""

from __future__ import annotations

import dataclasses
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator import progress
from orchestrator.analysis.tables import with_unit
from orchestrator.bisection import differences
from orchestrator.bisection.bisector import Bisector
from orchestrator.bisection.questions import COMMAND, side
from orchestrator.bisection.search import Answer
from orchestrator.bisection.spans import Moved
from orchestrator.bisection.subject import Subject
from orchestrator.graph.scheduler import summarise
from orchestrator.report.bisection import short
from orchestrator.results.bisection import Bisection, Crossing, Role, Side, Tested

_MOST = 0.9  # Of the difference between the ends.


@dataclass(frozen=True)
class Asked:
    """What the commands in the answer must repeat."""

    manifest: str
    presets: Sequence[str]
    releases: bool


def answer(bisector: Bisector, found: Answer, subject: Subject, asked: Asked, folder: Path) -> Bisection:
    span, question, after = bisector.span, bisector.question, found.suspects[-1]
    before = found.confirmed_by[0] if found.confirmed_by else None
    blame, crossings = _side(bisector, subject, before, after)
    moved = span.moved(before, after, list(bisector.prober.records.values())) if before else Moved()
    boundary = [before or (span.bad if found.reverse else span.good), after][:: -1 if found.reverse else 1]
    pair = [span.as_typed(each) for each in boundary]
    skips = [f"--skip={span.as_typed(each)}" for each in found.suspects if each not in bisector.readings]
    is_wheels = not asked.releases and subject.setup.preset and subject.setup.preset.is_wheels
    is_certain = len(found.suspects) == 1
    return Bisection(
        first=after if is_certain else None,
        suspects=() if is_certain else found.suspects,
        tested=tuple(_tested(bisector)),
        blamed=tuple(map(span.describe, found.suspects)),
        parent=before,
        reverse=found.reverse,
        cell=subject.name,
        question=str(question),
        unit=bisector.readings[after].unit,
        side=blame,
        crossings=crossings,
        pins=moved.pins,
        submodules=moved.submodules,
        operators=differences.operators(bisector.readings[before], bisector.readings[after], question.is_cost)
        if before
        else (),
        files=moved.files,
        notes=tuple(dict.fromkeys(_notes(bisector, found, subject))),
        commands=(
            *(
                []
                if subject.note or is_wheels
                else [_command("matrix", asked, subject, *(f"--revision={each}" for each in pair))]
            ),
            _bisect(bisector, asked, subject, pair, asked.releases, *skips),
        ),
        narrow=_bisect(bisector, asked, subject, pair, releases=False) if asked.releases else None,
        steps=summarise(bisector.prober.journal),
        directory=str(folder),
    )


def _side(bisector: Bisector, subject: Subject, before: str | None, after: str) -> tuple[Side, tuple[Crossing, ...]]:
    if bisector.question.needs == "runner" and subject.setup.hardware and subject.setup.export:
        return "unknown", ()  # Firmware holds the .pte.
    if bisector.question.needs == "runner" or (bisector.question.needs == "run" and not subject.setup.export):
        return "runtime", ()
    if bisector.question.needs == "export" or not subject.setup.experiment.preset:
        return "export", ()
    if before is None or not subject.setup.has_plain_runner:
        return "unknown", ()
    crossings = (_cross(bisector, after, before), _cross(bisector, before, after))
    shown = (
        each.verdict == bisector.verdicts[after] if each.verdict in ("good", "bad") else None for each in crossings
    )
    return side(*shown), crossings


def _cross(bisector: Bisector, exported_by: str, run_by: str) -> Crossing:
    with progress.activity(f"deliberate mismatch: the export of {short(exported_by)} on the runner of {short(run_by)}"):
        reading = bisector.prober.read(bisector.span.setup(run_by), bisector.span.setup(exported_by))
    return Crossing(
        exported_by=exported_by,
        run_by=run_by,
        verdict=bisector.judge(reading),
        value=reading.value,
        seen=reading.seen,
        cached=reading.is_cached,
    )


def _tested(bisector: Bisector) -> Iterator[Tested]:
    span = bisector.span
    roles: dict[str, Role] = dict.fromkeys(span.ancestry.merge_bases(span.good, span.bad), "merge base")
    roles |= {span.good: "good end", span.bad: "bad end"}
    for member, reading in bisector.readings.items():
        yield Tested(
            **dataclasses.asdict(span.describe(member)),
            position=span.ancestry.position[member],
            role=roles.get(member),
            verdict=bisector.verdicts[member],
            value=reading.value,
            seen=reading.seen,
            cached=reading.is_cached,
            directory=reading.directory,
        )


def _notes(bisector: Bisector, found: Answer, subject: Subject) -> Iterator[str]:
    sides = {each: bisector.readings[each] for each in (*found.confirmed_by[:1], found.suspects[-1])}
    boundary = list(sides.values())
    if subject.note:
        yield subject.note
    if not found.confirmed_by:
        yield "No earlier revision could be tested, so nothing confirms this."
    if any(bisector.verdicts[each] == "inconclusive" for each in found.suspects):
        yield "Some timings were inconclusive. A larger `budget` in the experiment may settle them."
    values = [
        each.value for each in (*boundary, bisector.readings[bisector.span.good], bisector.readings[bisector.span.bad])
    ]
    if len(known := [each for each in values if each is not None]) == 4:
        step, whole, unit = abs(known[0] - known[1]), abs(known[2] - known[3]), boundary[0].unit or ""
        if step < whole * _MOST:
            yield f"This is {with_unit(step, unit)} of the {with_unit(whole, unit)} between the ends: others add to it."
    for member, reading in sides.items():
        for note in reading.notes:
            yield note if all(note in each.notes for each in boundary) else f"{short(member)}: {note}"
    if bisector.question.needs != "run":  # There is no cell's result to say so.
        for name, version in subject.setup.pins.model_dump(exclude_none=True).items():
            yield f"{name} is pinned to {version} at every revision."


def _bisect(bisector: Bisector, asked: Asked, subject: Subject, pair: Sequence[str], releases: bool, *more: str) -> str:
    question = bisector.question
    own = ["--metric", str(question)] if question.is_metric else []
    own += [f"--run={question.argument}"] if question.kind == COMMAND else []
    return _command(
        "bisect", asked, subject, "--good", pair[0], "--bad", pair[1], *["--releases"] * releases, *own, *more
    )


def _command(name: str, asked: Asked, subject: Subject, *arguments: str) -> str:
    manifest = f"./{asked.manifest}" if asked.manifest.startswith("-") else asked.manifest
    presets = [f"--presets={each}" for each in asked.presets]
    return shlex.join(["orchestrator", name, manifest, *arguments, "--only", subject.glob, *presets])
