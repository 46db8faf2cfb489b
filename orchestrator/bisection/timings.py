"""A cell as a bisect runs it, and its timing in turns with one of the ends."""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator import digests
from orchestrator.analysis import comparison, sequential
from orchestrator.analysis.tables import with_unit
from orchestrator.bisection import questions
from orchestrator.bisection.questions import COMMAND, NOTHING, Question, Reading
from orchestrator.errors import InfrastructureError
from orchestrator.evaluate import timing
from orchestrator.evaluate.artifacts import Artifacts
from orchestrator.evaluate.cell import CellRun
from orchestrator.executors import Executor
from orchestrator.plan.graph import CellPlan
from orchestrator.steps.export import Exported
from orchestrator.store.blobs import Blob
from orchestrator.targets.processes import profile_of
from orchestrator.targets.target import Setup

Interval = tuple[float, float]


class ProbedCell(CellRun):
    """`series` has what the question asks about, for each process."""

    def __init__(self, question: Question, plan: CellPlan, artifacts: Artifacts, model: Exported) -> None:
        super().__init__(plan, artifacts)
        self.series = sequential.Times()
        self._question = question
        self._model = model

    def reading(self) -> Reading:
        return questions.of_cell(self._question, self.result, self._model)

    @property
    def median(self) -> float:
        return statistics.median(self.series.samples)

    @property
    def fingerprint(self) -> str:
        """Equal for two prepared cells that would run the very same bytes in the same way."""
        if not self.is_active:  # It is over already, and is like no other.
            return digests.of_json([self.result.id, self._model.pte.sha256, self.result.reason])
        model = self._inputs[self.plan.model]
        built = self.built
        blobs: list[Mapping[Any, Blob]] = [model.inputs, model.references, model.files, built.files if built else {}]
        blobs += [tensors for case in model.cases[1:] for tensors in (case.inputs, case.references)]
        blobs += [case.variation for case in model.cases]
        blobs += [{"weights": model.weights}] if model.weights else []
        export = self.setup.export
        return digests.of_json(
            [
                [model.pte.sha256, built and built.image],
                self._question.kind == COMMAND and model.etrecord and model.etrecord.sha256,
                [{str(name): blob.sha256 for name, blob in files.items()} for files in blobs],
                [self.setup.experiment.model_dump(mode="json"), export and export.model_dump(mode="json")],
            ]
        )

    def finish(self) -> None:
        """What it would say of its cost is left out, unless that was asked about."""
        notes = self.result.notes
        super().finish()
        if not self._question.is_cost:
            self.result = dataclasses.replace(self.result, notes=notes)

    async def take(self, runs: Sequence[int] = ()) -> None:
        earlier = len(self.runs)
        await super().take(runs)
        if not self._question.is_cost or self.result.reason:
            return
        for sample in (sample for run in self.runs[earlier:] for sample in run.samples):
            measured = profile_of([sample], self.setup)
            if measured and (cost := self._question.share(measured.median, measured.operators)) is not None:
                self.series.samples.append(max(cost, NOTHING))
                self.series.process_medians.append(max(cost, NOTHING))


@dataclass(frozen=True)
class ReferenceEnd:
    """The slower end, which is never zero. At `midpoint` of its time, a revision is as near to the other end."""

    setup: Setup
    value: float
    midpoint: float
    ends: Sequence[str]

    @classmethod
    def of(cls, setups: Sequence[Setup], found: Sequence[Reading], fingerprints: Sequence[str]) -> ReferenceEnd | None:
        values = [reading.value for reading in found if reading.value]
        if len(values) < len(found):
            return None
        return cls(setups[values.index(max(values))], max(values), sum(values) / 2 / max(values), fingerprints)


async def time_ends(good: ProbedCell, bad: ProbedCell, executor: Executor) -> list[Reading]:
    """Their readings are alike if the timings are the same, and unclear if those settle nothing."""
    if good.fingerprint == bad.fingerprint:
        await timing.run_cells([good], executor)
        return [good.reading()] * 2
    interval = await _time_in_turns(
        good, bad, executor, lambda interval: comparison.verdict(interval) != "inconclusive"
    )
    found = [good.reading(), bad.reading()]
    verdict = comparison.verdict(interval)
    if not all(end.is_usable for end in found):
        return found
    noise = abs(good.median - bad.median) if verdict == "same" else 0
    return [
        _timed(reading, probed.median, is_unclear=verdict == "inconclusive", noise=noise)
        for reading, probed in zip(found, (good, bad), strict=True)
    ]


async def time_beside(
    reference_end: ReferenceEnd, probed: ProbedCell, reference: ProbedCell | Reading, executor: Executor
) -> Reading:
    """Its value is scaled to the ends', so that a machine which has since grown slower changes nothing."""

    def is_clear(interval: Interval | None) -> bool:
        return interval is not None and not interval[0] <= reference_end.midpoint <= interval[1]

    if isinstance(reference, ProbedCell):
        interval = await _time_in_turns(probed, reference, executor, is_clear)
        if not (reading := probed.reading()).is_usable:
            return reading
        if (again := reference.reading()).is_usable:
            return _timed(reading, reference_end.value * probed.median / reference.median, not is_clear(interval))
        reference = again
    message = f"{reference_end.setup.cell.revision} could be timed before, and now cannot: {reference.seen}"
    raise InfrastructureError(message, "Run the same bisect again to go on.")


async def _time_in_turns(
    one: ProbedCell, other: ProbedCell, executor: Executor, is_clear: Callable[[Interval | None], bool]
) -> Interval | None:
    """For the first one's time over the other's."""

    def interval() -> Interval | None:
        return sequential.interval(one.series, other.series) if one.series.samples and other.series.samples else None

    def is_open(_: timing.Sides) -> bool:
        return all(side.is_active and side.series.samples for side in (one, other)) and not is_clear(interval())

    await timing.time_all([one, other], [(one, other)], executor, is_open)
    return interval()


def _timed(reading: Reading, value: float, is_unclear: bool, noise: float = 0) -> Reading:
    seen = with_unit(value, reading.unit or "")
    return dataclasses.replace(reading, value=value, seen=seen, noise=noise, is_unclear=is_unclear)
