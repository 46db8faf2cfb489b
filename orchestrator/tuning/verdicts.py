"""What a candidate's cell showed. It must reach the score on all samples, and on each half of them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from orchestrator.analysis import metrics, tables
from orchestrator.evaluate import output_check
from orchestrator.results import CellResult
from orchestrator.results.exports import Score
from orchestrator.results.tuning import Trial, TrialVerdict
from orchestrator.steps.metric import HalvedScore
from orchestrator.tuning.candidates import Candidate
from orchestrator.tuning.search import Outcome
from orchestrator.tuning.subject import Subject

_ENOUGH_SAMPLES = 40


def judged(subject: Subject, candidate: Candidate, ran: CellResult) -> tuple[Trial, Outcome]:
    """`ran` is of `subject.cell`. The trial's own cell is as `matrix` would give it."""
    cell = ran
    halves: tuple[Score, ...] = ()
    choosing = None
    if isinstance(found := ran.score, HalvedScore):
        whole = Score(name=found.name, value=found.value, eager=found.eager, samples=found.samples)
        cell = output_check.scored(ran, whole, subject.min_score)
        halves = tuple(
            dataclasses.replace(half, minimum=subject.min_score + _ease(half, whole)) for half in found.halves
        )
        choosing = halves[0].value - _ease(halves[0], whole) if halves else whole.value
    verdict = _verdict(ran, cell, halves)
    if verdict == "reached" and (excess := metrics.over_budget(cell, subject.budgets, is_over=True)):
        cell = dataclasses.replace(cell, status="failed", reason=excess, remedy=metrics.BUDGET_REMEDY, cost=None)
        verdict = "over budget"
    size = metrics.model_size(cell) if cell.pte else None
    trial = Trial(export=subject.export(candidate), verdict=verdict, size=size, cost=ran.cost, halves=halves, cell=cell)
    cost = ran.cost.median if ran.cost else None
    return trial, Outcome(candidate=candidate, verdict=verdict, score=choosing, size=size, cost=cost)


def _ease(half: Score, whole: Score) -> float:
    """With labels, one half may be easier even for the eager model. Each half may lose as much as the whole may."""
    if half.eager is None or whole.eager is None:
        return 0
    return half.eager - whole.eager


def _verdict(ran: CellResult, cell: CellResult, halves: Sequence[Score]) -> TrialVerdict:
    if ran.status != "passed" or not cell.score:
        return "failed"
    # Sums of fractions round, and a score that is exactly its minimum must not miss by that.
    reaches = [half.minimum is None or round(half.value - half.minimum, 12) >= 0 for half in halves]
    if cell.status == "passed" and all(reaches):
        return "reached"
    return "not confirmed" if reaches and reaches[0] else "missed"


def notes(subject: Subject, best: Trial | None, tried: Sequence[Trial]) -> Iterator[str]:
    """What limits the answer."""
    samples = max((trial.cell.score.samples for trial in tried if trial.cell.score), default=0)
    if samples == 1:
        yield "One sample is too little data to mean much, and none is left to confirm on. Add `evaluation` samples."
    elif 1 < samples < _ENOUGH_SAMPLES:
        yield f"{samples} samples are too little data to mean much. Give `evaluation` at least {_ENOUGH_SAMPLES}."
    if not best:
        return
    if samples > 1 and not best.halves:
        yield "The metric cannot be computed on half of the samples, so all of them chose, and none confirmed."
    if any(trial.verdict == "not confirmed" for trial in tried):
        yield "The second half of the samples rejected an export, so it had a say. Check this one on new samples."
    if subject.aim == "cost" and best.cost and best.cost.unit == "instructions":
        yield tables.NOT_A_RANKING
    if subject.min_score != subject.setup.extras.min_score:
        yield f"Give the model `min_score: {subject.min_score}` too, so that `matrix` judges this export as `tune` did."
    yield from tables.notes(best.cell)
