"""Every export, runner and image of a plan, for the commands that check them or pass them on."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from orchestrator import progress
from orchestrator.errors import Failure, InfrastructureError
from orchestrator.evaluate.artifacts import Artifacts
from orchestrator.evaluate.evaluator import Evaluator
from orchestrator.evaluate.project import Project
from orchestrator.graph.node import walk
from orchestrator.graph.step import Job, StepFailure
from orchestrator.imaging.recipes import Recipe
from orchestrator.pins import eula
from orchestrator.plan.graph import CellPlan
from orchestrator.steps import pairing, runner
from orchestrator.store.records import Record

T = TypeVar("T")


@dataclass(frozen=True)
class Collection:
    """`images` are those that a step or a run takes place in, and the runners' own.

    `exports` has the record of each .pte that was exported, by its path in the output folder.
    """

    steps: list[tuple[Job, Record]]
    images: list[Recipe]
    exports: dict[Path, Record]


def collect(
    project: Project,
    folder: Path,
    jobs: int,
    on_the_engine: Callable[[Recipe], list[Recipe]],
    accept_eula: bool = False,
    as_pairs: bool = False,
) -> Collection:
    """Makes what is not cached, and runs nothing. `on_the_engine` says which images to build for each one.

    Those are then on the engine. With `as_pairs`, a .pte that does not suit its runner is refused.
    """

    async def work(evaluator: Evaluator) -> Collection:
        artifacts = Artifacts(evaluator)
        cells = project.plan.cells
        await asyncio.gather(*(_make(cell, artifacts, as_pairs) for cell in cells))
        recipes = eula.permitted(
            sorted(distinct(_images(cells, evaluator)), key=lambda recipe: recipe.tag), accept_eula
        )
        needed = [image for recipe in recipes for image in on_the_engine(recipe)]
        await asyncio.gather(*map(evaluator.executor.image, needed))
        for image in needed:
            evaluator.attest(image)
        finished = evaluator.finished
        steps = {(step.job.step.key, step.job.tree): (step.job, step.record) for step in finished.values()}
        return Collection(
            steps=sorted(steps.values(), key=lambda step: (step[1].kind, step[0].label)),
            images=recipes,
            exports={
                folder / cell.export.path: finished[cell.export].record for cell in cells if cell.export in finished
            },
        )

    project.skip_unready()
    if not project.selection.setups:
        raise InfrastructureError("every cell is skipped", "`orchestrator plan` says why.")
    return project.evaluate(work, folder, jobs)


def distinct(recipes: Iterable[Recipe]) -> list[Recipe]:
    return list({recipe.key: recipe for recipe in recipes}.values())


async def _make(cell: CellPlan, artifacts: Artifacts, as_pair: bool) -> None:
    if not cell.runner:
        await _named(artifacts.export(cell.export), cell.export.label)
        return
    model, _ = await asyncio.gather(
        _named(artifacts.export(cell.export), cell.export.label),
        _named(artifacts.runner(cell.runner), cell.runner.label),
    )
    if as_pair:
        inputs = artifacts.evaluator.inputs
        origins = inputs.store.origins(model.pte.sha256)
        if note := pairing.check_origin(origins, cell.commit, cell.setup.experiment.allow_mismatch):
            progress.notice(note)
        pairing.check_needs(model, inputs[cell.runner], inputs.blobs)


async def _named(step: Awaitable[T], label: str) -> T:
    try:
        return await step
    except StepFailure as failure:
        raise Failure(f"{label}: {failure.message}", failure.remedy) from None


def _images(cells: Sequence[CellPlan], evaluator: Evaluator) -> Iterator[Recipe]:
    catalogue = evaluator.inputs.catalogue
    for node in walk(node for cell in cells for node in cell.nodes):
        yield from node.images(catalogue)
        if (step := evaluator.finished.get(node)) and step.job.step.image:
            yield catalogue.by_tag(step.job.step.image)
        if isinstance(node, runner.RunnerNode):
            yield from filter(None, [runner.image(evaluator.inputs[node], node.preset, node.build.platform)])
