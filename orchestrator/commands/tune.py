"""`tune`: finds the cheapest or smallest export that reaches the model's `min_score`."""

from __future__ import annotations

import asyncio
import dataclasses
import functools
import json
from collections.abc import Sequence

from orchestrator import files, progress
from orchestrator.errors import InfrastructureError, InputError
from orchestrator.evaluate import timing
from orchestrator.evaluate.artifacts import Artifacts
from orchestrator.evaluate.cell import CellRun
from orchestrator.evaluate.evaluator import Evaluator
from orchestrator.evaluate.output_folders import own_folder
from orchestrator.evaluate.presence import present
from orchestrator.evaluate.project import Project, open_project
from orchestrator.executors import limits
from orchestrator.graph.step import StepFailure
from orchestrator.places import PathLike
from orchestrator.plan.graph import CellPlan, Plan
from orchestrator.plan.selection import select
from orchestrator.report import tuning as report
from orchestrator.results import CellResult
from orchestrator.results.tuning import Trial, Tuned
from orchestrator.steps.metric import MetricNode
from orchestrator.steps.ranking import Ranking, RankingNode
from orchestrator.store import address
from orchestrator.targets.target import Setup
from orchestrator.tuning import verdicts
from orchestrator.tuning.candidates import GROUP_SIZES, STATIC, Candidate
from orchestrator.tuning.search import Outcome, Search
from orchestrator.tuning.subject import Subject, subject

_RESULT = "tune.json"
_RANKING_LOG = "ranking.log"


def tune(
    manifest: PathLike,
    *,
    min_score: float | None = None,
    minimize: str | None = None,
    trials: int = 8,
    only: Sequence[str] = (),
    revisions: Sequence[str] = (),
    out: PathLike | None = None,
    jobs: int | None = None,
    locked: bool = False,
    offline: bool = False,
    cache: PathLike | None = None,
    cache_read_only: bool = False,
    presets: Sequence[PathLike] = (),
) -> Tuned:
    """Makes at most `trials` exports. That none reaches the score is in the result, and is not raised."""
    if trials < 1:
        raise InputError(f"--trials is {trials}", "Allow at least 1.")
    slots = limits.jobs(jobs)
    limits.memory()
    shared = address.parse(cache, cache_read_only, offline)
    selection = present(select(manifest, only, revisions, presets), "run")
    chosen = subject(selection, min_score, minimize)
    # Every candidate needs the same of the lock. None of the manifest's own cells is planned, so no name can clash.
    pattern = chosen.cell("pattern", Candidate(base=chosen.schemes[0]))
    selection = dataclasses.replace(selection, cells=[pattern.cell], setups={pattern.cell: pattern}, pairs=[])
    with open_project(selection, locked, offline, shared) as project:
        folder = own_folder(out, selection, "tune")
        for name in (_RESULT, report.PLOT):  # They describe files that are about to be replaced.
            files.remove(folder / name)
        tuned = project.evaluate(functools.partial(_search, project, chosen, trials), folder, slots)
        files.write_text(folder / report.PLOT, report.plot(tuned))
        files.write_text(folder / _RESULT, json.dumps(tuned.to_json(), indent=1) + "\n")
    return tuned


async def _search(project: Project, chosen: Subject, trials: int, evaluator: Evaluator) -> Tuned:
    artifacts = Artifacts(evaluator)
    ranking, notes = await _ranking(project.plan, chosen, artifacts)
    search = Search(
        ranking=ranking,
        schemes=chosen.schemes,
        aim=chosen.aim,
        min_score=chosen.min_score,
        trials=trials,
        cost_is_measured=chosen.setup.target.cost_kind == "measured",
    )
    tried: list[Trial] = []
    outcomes: list[Outcome] = []
    while (candidate := search.next(outcomes)) and len(tried) < trials:
        setup = chosen.cell(f"trial-{len(tried) + 1}", candidate)
        trial, outcome = verdicts.judged(chosen, candidate, await _run(project.plan, setup, artifacts))
        tried.append(trial)
        outcomes.append(outcome)
        progress.notice(f"Trial {len(tried)} of at most {trials}: {report.headline(trial)}")
    if candidate:
        notes.append("The search stopped with an export left to try. Raise --trials to go on from the cache.")
    found = search.best(outcomes)
    best = tried[outcomes.index(found)] if found else None
    scores = {number: trial.cell.score.value for number, trial in enumerate(tried) if trial.cell.score}
    return Tuned(
        best=best,
        nearest=tried[max(scores, key=scores.__getitem__)] if scores and not best else None,
        in_float=tuple(search.in_float(found.candidate)) if found else (),
        tried=tuple(tried),
        minimize=chosen.aim,
        min_score=chosen.min_score,
        notes=(*verdicts.notes(chosen, best, tried), *notes),
        steps=project.steps,
        directory=str(evaluator.folder),
    )


async def _ranking(plan: Plan, chosen: Subject, artifacts: Artifacts) -> tuple[Ranking, list[str]]:
    """Or an empty one, with a note that says why."""
    if not chosen.can_mix:
        return Ranking(), [f"Backend {chosen.spec.backend} cannot mix precisions, so only whole ones were tried."]
    evaluator = artifacts.evaluator
    cell, metric = _planned(plan, chosen.cell("ranking", Candidate(base=STATIC)))
    label = f"{cell.setup.cell.revision}/{cell.setup.cell.model}"
    node = RankingNode(export=metric.export, metric=metric.metric, group_sizes=GROUP_SIZES, label=label)
    log = evaluator.folder / _RANKING_LOG
    files.remove(log)
    # The runner is built meanwhile. If that fails, the first trial says so.
    building = [artifacts.runner(cell.runner)] if cell.runner else []
    await asyncio.gather(evaluator.result(node), *building, return_exceptions=True)
    try:
        return await evaluator.result(node), []
    except StepFailure as failure:
        evaluator.inputs.blobs.copy(failure.log.sha256, log)
        note = f"The layers could not be ranked, so no mix was tried: {failure.message}. Its log is {log}."
        return Ranking(), [note]


def _planned(plan: Plan, setup: Setup) -> tuple[CellPlan, MetricNode]:
    """Only the plan knows whether the task of a model of the hub has a metric."""
    cell = plan.cell(setup)
    if not cell.metric:
        raise InputError(
            f"model '{setup.cell.model}' gets no score from its samples, so it cannot be tuned",
            "Give it your own `metric` and `evaluation`.",
        )
    return cell, cell.metric


async def _run(plan: Plan, setup: Setup, artifacts: Artifacts) -> CellResult:
    cell, metric = _planned(plan, setup)
    run = CellRun(dataclasses.replace(cell, metric=dataclasses.replace(metric, in_halves=True)), artifacts)
    await timing.run_cells([run], artifacts.evaluator.executor)
    if run.result.status == "error":  # It says nothing about the export, so it must not steer the search.
        raise InfrastructureError(run.result.reason or "", run.result.remedy or "")
    return run.result
