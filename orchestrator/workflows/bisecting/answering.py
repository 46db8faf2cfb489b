"""From a finished search to its answer: the side that changed, what moved, and how to see it again."""

from __future__ import annotations

import dataclasses
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator import progress
from orchestrator.bisection import differences
from orchestrator.bisection.questions import COMMAND, amount, side
from orchestrator.bisection.search import Answer
from orchestrator.report.bisection import short
from orchestrator.results.bisection import Bisection, Crossing, Role, Side, Tested
from orchestrator.workflows.bisecting.hunt import Hunt
from orchestrator.workflows.bisecting.spans import Moved
from orchestrator.workflows.bisecting.subject import Subject
from orchestrator.workflows.pipeline import summarise

_MOST = 0.9  # Of the difference between the ends.


@dataclass(frozen=True)
class Asked:
    """What the commands in the answer must repeat."""

    manifest: str
    presets: Sequence[str]
    releases: bool


def answer(hunt: Hunt, found: Answer, subject: Subject, asked: Asked, folder: Path) -> Bisection:
    span, question, after = hunt.span, hunt.question, found.suspects[-1]
    before = found.confirmed_by[0] if found.confirmed_by else None
    blame, crossings = _side(hunt, subject, before, after)
    moved = span.moved(before, after, list(hunt.prober.records.values())) if before else Moved()
    boundary = [before or (span.bad if found.reverse else span.good), after][:: -1 if found.reverse else 1]
    pair = [span.as_typed(each) for each in boundary]
    skips = [f"--skip={span.as_typed(each)}" for each in found.suspects if each not in hunt.readings]
    is_wheels = not asked.releases and subject.setup.preset and subject.setup.preset.is_wheels
    is_certain = len(found.suspects) == 1
    return Bisection(
        first=after if is_certain else None,
        suspects=() if is_certain else found.suspects,
        tested=tuple(_tested(hunt)),
        blamed=tuple(map(span.describe, found.suspects)),
        parent=before,
        reverse=found.reverse,
        cell=subject.name,
        question=str(question),
        unit=hunt.readings[after].unit,
        side=blame,
        crossings=crossings,
        pins=moved.pins,
        submodules=moved.submodules,
        operators=differences.operators(hunt.readings[before], hunt.readings[after], question.is_cost)
        if before
        else (),
        files=moved.files,
        notes=tuple(dict.fromkeys(_notes(hunt, found, subject))),
        commands=(
            *(
                []
                if subject.note or is_wheels
                else [_command("matrix", asked, subject, *(f"--revision={each}" for each in pair))]
            ),
            _bisect(hunt, asked, subject, pair, asked.releases, *skips),
        ),
        narrow=_bisect(hunt, asked, subject, pair, releases=False) if asked.releases else None,
        steps=summarise(hunt.prober.journal),
        directory=str(folder),
    )


def _side(hunt: Hunt, subject: Subject, before: str | None, after: str) -> tuple[Side, tuple[Crossing, ...]]:
    if hunt.question.needs == "runner" and subject.setup.hardware and subject.setup.export:
        return "unknown", ()  # Firmware holds the .pte.
    if hunt.question.needs == "runner" or (hunt.question.needs == "run" and not subject.setup.export):
        return "runtime", ()
    if hunt.question.needs == "export" or not subject.setup.experiment.preset:
        return "export", ()
    if before is None or not subject.setup.has_plain_runner:
        return "unknown", ()
    crossings = (_cross(hunt, after, before), _cross(hunt, before, after))
    shown = (each.verdict == hunt.verdicts[after] if each.verdict in ("good", "bad") else None for each in crossings)
    return side(*shown), crossings


def _cross(hunt: Hunt, exported_by: str, run_by: str) -> Crossing:
    with progress.activity(f"deliberate mismatch: the export of {short(exported_by)} on the runner of {short(run_by)}"):
        reading = hunt.prober.read(hunt.span.setup(run_by), hunt.span.setup(exported_by))
    return Crossing(
        exported_by=exported_by,
        run_by=run_by,
        verdict=hunt.judge(reading),
        value=reading.value,
        seen=reading.seen,
        cached=reading.is_cached,
    )


def _tested(hunt: Hunt) -> Iterator[Tested]:
    span = hunt.span
    roles: dict[str, Role] = dict.fromkeys(span.ancestry.merge_bases(span.good, span.bad), "merge base")
    roles |= {span.good: "good end", span.bad: "bad end"}
    for member, reading in hunt.readings.items():
        yield Tested(
            **dataclasses.asdict(span.describe(member)),
            position=span.ancestry.position[member],
            role=roles.get(member),
            verdict=hunt.verdicts[member],
            value=reading.value,
            seen=reading.seen,
            cached=reading.is_cached,
            directory=reading.directory,
        )


def _notes(hunt: Hunt, found: Answer, subject: Subject) -> Iterator[str]:
    sides = {each: hunt.readings[each] for each in (*found.confirmed_by[:1], found.suspects[-1])}
    boundary = list(sides.values())
    if subject.note:
        yield subject.note
    if not found.confirmed_by:
        yield "No earlier revision could be tested, so nothing confirms this."
    if any(hunt.verdicts[each] == "inconclusive" for each in found.suspects):
        yield "Some timings were inconclusive. A larger `budget` in the experiment may settle them."
    values = [each.value for each in (*boundary, hunt.readings[hunt.span.good], hunt.readings[hunt.span.bad])]
    if len(known := [each for each in values if each is not None]) == 4:
        step, whole, unit = abs(known[0] - known[1]), abs(known[2] - known[3]), boundary[0].unit or ""
        if step < whole * _MOST:
            yield f"This is {amount(step, unit)} of the {amount(whole, unit)} between the ends: others add to it."
    for member, reading in sides.items():
        for note in reading.notes:
            yield note if all(note in each.notes for each in boundary) else f"{short(member)}: {note}"
    if hunt.question.needs != "run":  # There is no cell's result to say so.
        for name, version in subject.setup.pins.model_dump(exclude_none=True).items():
            yield f"{name} is pinned to {version} at every revision."


def _bisect(hunt: Hunt, asked: Asked, subject: Subject, pair: Sequence[str], releases: bool, *more: str) -> str:
    question = hunt.question
    own = ["--metric", str(question)] if question.is_metric else []
    own += [f"--run={question.argument}"] if question.kind == COMMAND else []
    return _command(
        "bisect", asked, subject, "--good", pair[0], "--bad", pair[1], *["--releases"] * releases, *own, *more
    )


def _command(name: str, asked: Asked, subject: Subject, *arguments: str) -> str:
    manifest = f"./{asked.manifest}" if asked.manifest.startswith("-") else asked.manifest
    presets = [f"--presets={each}" for each in asked.presets]
    return shlex.join(["orchestrator", name, manifest, *arguments, "--only", subject.glob, *presets])
