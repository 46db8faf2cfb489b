"""Every export, runner and image of a selection, for the commands that check them or pass them on."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from orchestrator import progress
from orchestrator.errors import Failure, InfrastructureError
from orchestrator.evaluate.evaluator import SPARE_THREADS, Pipeline
from orchestrator.evaluate.project import Workspace
from orchestrator.graph.scheduler import drive
from orchestrator.graph.step import Job, StepFailure
from orchestrator.imaging.recipes import Recipe
from orchestrator.pins import eula
from orchestrator.plan.selection import Setup
from orchestrator.results import StepResult
from orchestrator.steps import pairing, runner
from orchestrator.store.records import Record


@dataclass(frozen=True)
class Gathered:
    """`images` are those that a step or a run takes place in, and the runners' own.

    `exports` has the record of each .pte that was exported, by its path in the output folder.
    """

    steps: list[tuple[Job, Record]]
    images: list[Recipe]
    exports: dict[Path, Record]


def gather(
    workspace: Workspace,
    folder: Path,
    slots: int,
    on_the_engine: Callable[[Recipe], list[Recipe]],
    accept_eula: bool = False,
    as_pairs: bool = False,
) -> Gathered:
    """Makes what is not cached, and runs nothing. `on_the_engine` says which images each one stands for.

    Those are then on the engine. With `as_pairs`, a .pte that does not suit its runner is refused.
    """

    async def work() -> Gathered:
        gatherer = _Gatherer(workspace, folder, slots, [])
        await asyncio.gather(*(gatherer.add(setup, as_pairs) for setup in workspace.selection.setups.values()))
        recipes = sorted(gatherer.recipes.values(), key=lambda each: each.tag)
        if not eula.is_accepted(accept_eula) and any(each.name == "fvp" for each in recipes):
            progress.notice(f"The FVP's image is left out: {eula.REFUSAL}. {eula.REMEDY}")
            recipes = [each for each in recipes if each.name != "fvp"]
        await gatherer.obtain([each for recipe in recipes for each in on_the_engine(recipe)])
        steps = sorted(gatherer.steps.values(), key=lambda each: (each[1].kind, each[0].label))
        return Gathered(steps, recipes, gatherer.exports())

    workspace.leave_out_unready(workspace.requirements)
    if not workspace.selection.setups:
        raise InfrastructureError("every cell is skipped", "`orchestrator plan` says why.")
    return workspace.renewing(workspace.requirements, lambda: drive(work, slots + SPARE_THREADS))


def distinct(recipes: Iterable[Recipe]) -> list[Recipe]:
    return list({each.key: each for each in recipes}.values())


class _Gatherer(Pipeline):
    def __init__(self, workspace: Workspace, folder: Path, jobs: int, journal: list[StepResult]) -> None:
        super().__init__(workspace, folder, jobs, journal)
        self.steps: dict[object, tuple[Job, Record]] = {}
        self.recipes: dict[str, Recipe] = {}

    async def resolve(self, job: Job) -> Record:
        try:
            record = await super().resolve(job)
        except StepFailure as failure:
            raise Failure(f"{job.label}: {failure.message}", failure.remedy) from None
        self.steps[job.step.key, job.tree] = job, record
        self._note(self._workspace.catalogue.by_tag(job.step.image) if job.step.image else None)
        return record

    async def add(self, setup: Setup, as_pair: bool) -> None:
        workspace = self._workspace
        if requirement := workspace.answering_image(setup):
            self._note(workspace.catalogue.recipe(requirement))
        if name := setup.settings.target.image or workspace.adb_image(setup):
            self._note(workspace.catalogue.image(name))
        if not (setup.has_plain_runner or setup.hardware):
            await self.exported(setup)
            return
        model, ready = await asyncio.gather(self.exported(setup), self.runner(setup))
        self._note(runner.image(ready.built, setup.experiment.preset, workspace.routes.build(setup).platform))
        if as_pair:
            origins = workspace.store.origins(model.pte.sha256)
            if note := pairing.check_origin(origins, ready.built.commit, setup.experiment.allow_mismatch):
                progress.notice(note)
            pairing.check_needs(model, ready.built, workspace.store.blobs)

    def exports(self) -> dict[Path, Record]:
        setups = self._workspace.selection.setups.values()
        jobs = {self.layout.pte(setup): self._workspace.export_job(setup) for setup in setups}
        return {path: self.steps[job.step.key, job.tree][1] for path, job in jobs.items() if job}

    async def obtain(self, recipes: list[Recipe]) -> None:
        await asyncio.gather(*map(self._executor.image, recipes))
        for recipe in recipes:
            self.attest_images(recipe)

    def _note(self, recipe: Recipe | None) -> None:
        if recipe:
            self.recipes[recipe.key] = recipe
