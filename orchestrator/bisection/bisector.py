"""The loop of a bisect, and its conclusion: the side that changed, what changed with it, and how to see it again."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator import progress
from orchestrator.analysis import movement
from orchestrator.analysis.tables import with_unit
from orchestrator.bisection import questions, search
from orchestrator.bisection.checkpoint import Checkpoint
from orchestrator.bisection.prober import Prober
from orchestrator.bisection.questions import COMMAND, Question, Reading, likeness, side
from orchestrator.bisection.ranges import Changes, Range, Untestable, changes_between
from orchestrator.bisection.search import Conclusion, Open
from orchestrator.bisection.subject import Subject
from orchestrator.errors import InputError
from orchestrator.graph.scheduler import summarise
from orchestrator.report.bisection import short_revision
from orchestrator.report.text import counted
from orchestrator.results import Change
from orchestrator.results.bisection import Bisection, Crossing, Likeness, Role, Side, Tested
from orchestrator.results.movement import Movement
from orchestrator.targets.target import Setup

# Of the whole inference. A timed operator always moves a little.
_NOTICEABLE = {"measured": 0.05, "other": 0.001}

_MOST = 0.9  # Of the difference between the ends.
_NO_SIDE: tuple[Side, tuple[Crossing, ...]] = ("unknown", ())


class Bisector:
    """`readings` is in the order of the tests. `verdicts` also has what was skipped."""

    def __init__(self, question: Question, history: Range, prober: Prober, checkpoint: Checkpoint) -> None:
        self.question = question
        self.history = history
        self.prober = prober
        self.readings: dict[str, Reading] = {}
        self.verdicts: dict[str, Likeness] = {}
        self._checkpoint = checkpoint

    def run(self, names: Sequence[str], skipped: Collection[str]) -> Conclusion:
        """`names` are the good and the bad end as they were typed."""
        history = self.history
        self.verdicts = dict.fromkeys(skipped, "skipped")
        with progress.activity(f"test the ends, {' and '.join(map(short_revision, names))}"):
            found = self.prober.ends(self._end(history.good, names[0]), self._end(history.bad, names[1]))
        try:
            questions.check_readings(self.question, found, names)
        except InputError:
            self._checkpoint.discard()
            raise
        self.readings = dict(zip((history.good, history.bad), found, strict=True))
        for end, reading in list(self.readings.items()):
            self._record(end, reading)
        while isinstance(state := search.advance(history.ancestry, history.good, history.bad, self.verdicts), Open):
            self._test_one(state)
        return state

    def judge(self, reading: Reading) -> Likeness:
        return likeness(reading, self.readings[self.history.good], self.readings[self.history.bad])

    def _end(self, member: str, name: str) -> Setup:
        try:
            return self.history.setup(member)
        except Untestable as why:
            end = "good" if member == self.history.good else "bad"
            raise InputError(f"the {end} end, {name}, cannot be tested: {why}", "Choose another end.") from None

    def _test_one(self, state: Open) -> None:
        history = self.history
        relevant = history.relevant(state.candidates, list(self.prober.records.values()))
        # An interrupted bisect takes the same way again, and so comes to the same answer.
        member = next(
            (visited for visited in self._checkpoint.trail if visited in state.untested), None
        ) or search.choose(
            history.ancestry,
            state,
            self.verdicts,
            relevant,
            lambda candidate: history.may_be_cached(candidate) and self.prober.is_cached(history.setup(candidate)),
        )
        self._checkpoint.visit(member)
        with progress.activity(f"test {short_revision(member)}: {self._progress(state, relevant)}"):
            try:
                reading = self.prober.read(history.setup(member))
            except Untestable as why:
                reading = Reading(seen=str(why))
        self._record(member, reading)

    def _progress(self, state: Open, relevant: Collection[str]) -> str:
        if state.candidates == state.untested:
            is_base = state.untested[0] in self.history.ancestry.merge_bases(self.history.good, self.history.bad)
            return "the merge base" if is_base else "a parent, to confirm the answer"
        steps = counted(search.steps_left(state, relevant), "step")
        return f"{counted(len(state.candidates), 'candidate')}, about {steps} left"

    def _record(self, member: str, reading: Reading) -> None:
        self.readings[member] = reading
        self.verdicts[member] = self.judge(reading)
        progress.notice(
            f"{short_revision(member)} is {self.verdicts[member]}: {reading.seen}{' (cached)' * reading.is_cached}"
        )


def operator_changes(before: Reading, after: Reading, timed_in_turns: bool) -> tuple[Change, ...]:
    """In the .pte, and then in cost, largest first. Timings that were not taken for comparison are left out."""
    in_file = changes_between(_program(before), _program(after)) if None not in (before.kernels, after.kernels) else ()
    is_fair = timed_in_turns or not after.is_timed
    return (*in_file, *(_costs(before, after) if is_fair and before.costs and after.costs else ()))


def module_changes(before: Reading, after: Reading, timed_in_turns: bool) -> tuple[Movement, ...]:
    """Timings that were not taken for comparison are left out."""
    if after.is_timed and not timed_in_turns:
        return ()
    old, new = ({name: movement.OwnCost(*own) for name, own in side.modules.items()} for side in (before, after))
    return movement.between(old, new, is_noisy=after.is_timed)


def _program(reading: Reading) -> dict[str, str]:
    delegates = {name: with_unit(count, "delegates") for name, count in reading.delegates.items()}
    return dict.fromkeys(reading.kernels or (), "a kernel") | delegates


def _costs(before: Reading, after: Reading) -> Iterator[Change]:
    least = sum(before.costs.values()) * _NOTICEABLE["measured" if after.is_timed else "other"]
    moves = {name: abs(after.costs.get(name, 0) - before.costs.get(name, 0)) for name in before.costs | after.costs}
    for name in sorted(moves, key=lambda family: -moves[family]):
        if moves[name] > least:
            yield Change(name, _cost(before, name), _cost(after, name))


def _cost(reading: Reading, family: str) -> str | None:
    return with_unit(reading.costs[family], reading.cost_unit) if family in reading.costs else None


@dataclass(frozen=True)
class Invocation:
    """What the commands in the answer must repeat. With `project`, the members are the user's own commits."""

    manifest: str
    presets: Sequence[str]
    releases: bool
    project: bool = False


def conclude(
    bisector: Bisector, found: Conclusion, subject: Subject, invocation: Invocation, folder: Path
) -> Bisection:
    history = bisector.history
    question = bisector.question
    after = found.suspects[-1]
    before = found.confirmed_by[0] if found.confirmed_by else None
    blame, crossings = _NO_SIDE if invocation.project else _side(bisector, subject, before, after)
    changes = Changes()
    operators: tuple[Change, ...] = ()
    modules: tuple[Movement, ...] = ()
    if before:
        changes = history.changes(before, after, list(bisector.prober.records.values()))
        operators = operator_changes(bisector.readings[before], bisector.readings[after], question.is_cost)
        modules = module_changes(bisector.readings[before], bisector.readings[after], question.is_cost)
    boundary = [after, before or history.bad] if found.reverse else [before or history.good, after]
    pair = [history.as_typed(member) for member in boundary]
    commands = []
    is_wheels = not invocation.releases and subject.setup.preset and subject.setup.preset.is_wheels
    if not (subject.note or is_wheels or invocation.project):
        commands.append(_command("matrix", invocation, subject, *(f"--revision={name}" for name in pair)))
    skips = [f"--skip={history.as_typed(member)}" for member in found.suspects if member not in bisector.readings]
    commands.append(_bisect(bisector, invocation, subject, pair, invocation.releases, *skips))
    is_certain = len(found.suspects) == 1
    return Bisection(
        first=after if is_certain else None,
        suspects=() if is_certain else found.suspects,
        tested=tuple(_tested(bisector)),
        blamed=tuple(map(history.describe, found.suspects)),
        parent=before,
        reverse=found.reverse,
        cell=subject.name,
        question=str(question),
        unit=bisector.readings[after].unit,
        side=blame,
        crossings=crossings,
        pins=changes.pins,
        submodules=changes.submodules,
        operators=operators,
        modules=modules,
        cost_unit=bisector.readings[after].cost_unit,
        files=changes.files,
        settings=changes.settings,
        project=invocation.project,
        notes=tuple(dict.fromkeys(_notes(bisector, found, subject))),
        commands=tuple(commands),
        narrow=_bisect(bisector, invocation, subject, pair, releases=False) if invocation.releases else None,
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
    crossings = (_crossing(bisector, after, before), _crossing(bisector, before, after))
    shown = (
        crossing.verdict == bisector.verdicts[after] if crossing.verdict in ("good", "bad") else None
        for crossing in crossings
    )
    return side(*shown), crossings


def _crossing(bisector: Bisector, exported_by: str, run_by: str) -> Crossing:
    with progress.activity(
        f"deliberate mismatch: the export of {short_revision(exported_by)} on the runner of {short_revision(run_by)}"
    ):
        reading = bisector.prober.read(bisector.history.setup(run_by), bisector.history.setup(exported_by))
    return Crossing(
        exported_by=exported_by,
        run_by=run_by,
        verdict=bisector.judge(reading),
        value=reading.value,
        seen=reading.seen,
        cached=reading.is_cached,
    )


def _tested(bisector: Bisector) -> Iterator[Tested]:
    history = bisector.history
    roles: dict[str, Role] = dict.fromkeys(history.ancestry.merge_bases(history.good, history.bad), "merge base")
    roles |= {history.good: "good end", history.bad: "bad end"}
    for member, reading in bisector.readings.items():
        about = history.describe(member)
        yield Tested(
            revision=about.revision,
            commit=about.commit,
            title=about.title,
            author=about.author,
            date=about.date,
            position=history.ancestry.position[member],
            role=roles.get(member),
            verdict=bisector.verdicts[member],
            value=reading.value,
            seen=reading.seen,
            cached=reading.is_cached,
            directory=reading.directory,
        )


def _notes(bisector: Bisector, found: Conclusion, subject: Subject) -> Iterator[str]:
    sides = {member: bisector.readings[member] for member in (*found.confirmed_by[:1], found.suspects[-1])}
    boundary = list(sides.values())
    if subject.note:
        yield subject.note
    yield from bisector.history.notes()
    if not found.confirmed_by:
        yield "No earlier revision could be tested, so nothing confirms this."
    if any(bisector.verdicts[suspect] == "inconclusive" for suspect in found.suspects):
        yield "Some timings were inconclusive. A larger `budget` in the experiment may settle them."
    values = [
        seen.value
        for seen in (*boundary, bisector.readings[bisector.history.good], bisector.readings[bisector.history.bad])
    ]
    if len(known := [value for value in values if value is not None]) == 4:
        step = abs(known[0] - known[1])
        whole = abs(known[2] - known[3])
        unit = boundary[0].unit or ""
        if step < whole * _MOST:
            yield f"This is {with_unit(step, unit)} of the {with_unit(whole, unit)} between the ends: others add to it."
    for member, reading in sides.items():
        for note in reading.notes:
            yield note if all(note in other.notes for other in boundary) else f"{short_revision(member)}: {note}"
    if bisector.question.needs != "run":  # There is no cell's result to say so.
        for name, version in subject.setup.pins.model_dump(exclude_none=True).items():
            yield f"{name} is pinned to {version} at every revision."


def _bisect(
    bisector: Bisector, invocation: Invocation, subject: Subject, pair: Sequence[str], releases: bool, *more: str
) -> str:
    question = bisector.question
    own = ["--metric", str(question)] if question.is_metric else []
    own += [f"--run={question.argument}"] if question.kind == COMMAND else []
    own += ["--project", f"--revision={subject.setup.cell.revision}"] if invocation.project else []
    return _command(
        "bisect", invocation, subject, "--good", pair[0], "--bad", pair[1], *["--releases"] * releases, *own, *more
    )


def _command(name: str, invocation: Invocation, subject: Subject, *arguments: str) -> str:
    manifest = f"./{invocation.manifest}" if invocation.manifest.startswith("-") else invocation.manifest
    presets = [f"--presets={file}" for file in invocation.presets]
    return shlex.join(["orchestrator", name, manifest, *arguments, "--only", subject.glob, *presets])
