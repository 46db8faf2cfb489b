"""`plan` and `explain`: what the store has for each cell, with no engine and no network."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from orchestrator import progress
from orchestrator.errors import Failure, InfrastructureError, InputError, Location
from orchestrator.evaluate.presence import present
from orchestrator.evaluate.project import Workspace, open_workspace
from orchestrator.graph import cache as lookup
from orchestrator.graph.cache import Readable
from orchestrator.graph.model_folder import ModelFolder
from orchestrator.graph.step import Job
from orchestrator.manifest.models import GivenModel
from orchestrator.pins.lockfile import NotLocked
from orchestrator.plan.routes import MacNotAsked
from orchestrator.plan.selection import PathLike, Setup, select
from orchestrator.results import Explanation, PlannedCell
from orchestrator.steps import export, run, runner, tools
from orchestrator.store import address
from orchestrator.store.records import Record
from orchestrator.targets import EXPORT
from orchestrator.workflows.generating import Prompt


@dataclass(frozen=True)
class Found:
    job: Job
    record: Record | None


class Survey:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._records: dict[tuple[str, ModelFolder | None], Record | None] = {}

    def steps(self, setup: Setup) -> list[Found]:
        """A cell's steps as far as they can be known: a run's key needs the outputs of the other two."""
        workspace, blobs = self._workspace, self._workspace.store.blobs
        if not setup.has_plain_runner:
            return self._in_a_row(setup)
        exporting, building = workspace.export_job(setup), self._find(workspace.runner_job(setup))
        found = [*([self._find(exporting)] if exporting else []), building]
        if not building.record or not (first := found[0].record):
            return found
        with suppress(Failure):  # The .pte cannot be read, and `matrix` will say so.
            built = runner.built(building.record, blobs, building.job.commit)
            model = self._prompted(setup, self._model(setup, first), found)
            if model and setup.settings.target.image:
                found.append(running := self._find(workspace.run_job(setup, model, built)))
                if running.record and setup.extras.metric and not setup.experiment.prompt:
                    checked = run.samples(running.record, blobs)[0]
                    scoring = workspace.metric_job(setup, model, [checked.outputs, *checked.further])
                    found += map(self._find, filter(None, [scoring]))
        return found

    def _prompted(self, setup: Setup, model: export.Exported, found: list[Found]) -> export.Exported | None:
        """Adds the eager model's answer to `found`. None if that is not known, or the tokenizer is not here."""
        if not setup.experiment.prompt:
            return model
        try:
            prompt = Prompt(setup, self._workspace)
        except InfrastructureError:
            return None
        if job := prompt.reference_job():
            found.append(reference := self._find(job))
            if not reference.record:
                return None
            prompt.learn(reference.record)
        return prompt.applied_to(model)

    def _in_a_row(self, setup: Setup) -> list[Found]:
        """Firmware needs the .pte, too."""
        workspace, built = self._workspace, None
        found = [self._find(job) for job in filter(None, [workspace.export_job(setup)])]
        with suppress(Failure):
            if found and not found[0].record:
                return found
            model = self._model(setup, found[0].record if found else None)
            if setup.hardware:
                found.append(building := self._find(workspace.runner_job(setup, model)))
                if not building.record:
                    return found
                built = runner.built(building.record, workspace.store.blobs, building.job.commit)
            if job := workspace.answer_job(setup, model, built):
                found.append(answer := self._find(job))
                if answer.record and "cases" in job.step.request:
                    scoring = workspace.metric_job(setup, model, tools.written(answer.record))
                    found += map(self._find, filter(None, [scoring]))
        return found

    def _model(self, setup: Setup, record: Record | None) -> export.Exported:
        if isinstance(setup.model, GivenModel):
            return export.given(setup.model, self._workspace.input_files)
        assert record
        return export.exported(record, self._workspace.store.blobs)

    def _find(self, job: Job) -> Found:
        key = (job.step.key, job.tree)
        if key not in self._records:
            self._records[key] = lookup.find(self._workspace.store, job)
        return Found(job, self._records[key])


def plan(
    manifest: PathLike,
    *,
    only: Sequence[str] = (),
    revisions: Sequence[str] = (),
    locked: bool = False,
    offline: bool = False,
    cache: PathLike | None = None,
    presets: Sequence[PathLike] = (),
) -> tuple[PlannedCell, ...]:
    """The cells. One is `cached` if running it would execute nothing, which a timed cell never is."""
    selection = present(select(manifest, only, revisions, presets), "plan")
    with open_workspace(selection, locked, offline=True, cache=address.parse(cache, True, offline)) as workspace:
        if locked:
            workspace.check_lock()
        survey, planned = Survey(workspace), []
        for cell in selection.cells:
            steps = []
            with suppress(NotLocked):
                steps = survey.steps(selection.setups[cell]) if cell in selection.setups else []
            planned.append(
                PlannedCell(
                    **dataclasses.asdict(cell),
                    id=cell.id,
                    commit=workspace.commit_if_known(cell),
                    cached=bool(steps) and _is_complete(selection.setups[cell], steps),
                    skipped=selection.skipped.get(cell),
                )
            )
    return tuple(planned)


def _is_complete(setup: Setup, steps: Sequence[Found]) -> bool:
    last = "export" if setup.settings.target is EXPORT else "run"
    return all(step.record for step in steps) and any(step.job.step.kind == last for step in steps)


def explain(
    manifest: PathLike,
    *,
    only: Sequence[str] = (),
    revisions: Sequence[str] = (),
    locked: bool = False,
    offline: bool = False,
    cache: PathLike | None = None,
    presets: Sequence[PathLike] = (),
) -> tuple[Explanation, ...]:
    """For each step, how its inputs differ from the nearest earlier one's. A run waits on its export and runner."""
    selection = present(select(manifest, only, revisions, presets), "plan")
    with open_workspace(selection, locked, offline=True, cache=address.parse(cache, True, offline)) as workspace:
        if locked:
            workspace.check_lock()
        survey, records = Survey(workspace), workspace.store.records()
        try:
            found = [each for setup in selection.setups.values() for each in _unless_remote(survey, setup)]
            steps = {(each.job.step.key, each.job.tree): each for each in found}
        except NotLocked as missing:
            message = f"the lock or the store has no current {missing}, so the steps have no keys yet"
            raise InputError(message, "Run `orchestrator lock`.", Location(workspace.lock_path)) from None
        failures = workspace.store.failures()
        return tuple(_explanations(workspace, list(steps.values()), records, set(failures)))


def _unless_remote(survey: Survey, setup: Setup) -> list[Found]:
    try:
        return survey.steps(setup)
    except MacNotAsked:
        progress.notice(f"{setup.cell.id} is left out: its keys depend on a Mac that `explain` does not ask.")
        return []


def _explanations(
    workspace: Workspace, steps: list[Found], records: list[Record], failed: set[str]
) -> Iterator[Explanation]:
    built = {each.key: each for each in records if each.kind == "image"}
    used = [workspace.catalogue.by_tag(step.job.step.image) for step in steps if step.job.step.image]
    # An image's parents matter only if it must be built.
    images = {each.key: each for recipe in used for each in ([recipe] if recipe.key in built else recipe.lineage())}
    for recipe in images.values():
        kin = [each for each in built.values() if each.label.rpartition(":")[0] == recipe.tag.rpartition(":")[0]]
        yield _explanation("image", recipe.name, recipe.key, recipe.declared, None, built.get(recipe.key), kin, None)
    for step in steps:
        job = step.job
        why = "It failed last time, and a failure is never reused." if job.step.key in failed else None
        why = why if job.reusable else "Wall time is taken afresh on each run."
        kin = records if job.reusable else []
        tree = Readable(workspace.store, job)
        yield _explanation(job.step.kind, job.label, job.step.key, job.step.declared, tree, step.record, kin, why)


def _explanation(
    kind: str,
    label: str,
    key: str,
    declared: dict[str, object],
    tree: Readable | None,
    own: Record | None,
    records: list[Record],
    why: str | None,
) -> Explanation:
    if own:  # It has run since. Say why it missed then.
        records = [
            each for each in records if each.created < own.created and (kind == "image" or each.label == own.label)
        ]
    earlier = lookup.nearest(records, own.label if own else label, declared, tree)
    changes = tuple(lookup.changes(earlier, declared, tree)) if earlier else ()
    if own:
        reason = "It is cached. It ran because these inputs changed:" if changes else "It is cached."
    elif not earlier:
        reason = why or "Nothing like it has run in this store."
    elif not changes:
        reason = why or "Its stored outputs were damaged or removed."
    else:
        reason = f"{why or ''} These inputs differ from those of {earlier.label}:".strip()
    return Explanation(
        kind=kind, label=label, key=own.key if own else key, cached=own is not None, reason=reason, changes=changes
    )
