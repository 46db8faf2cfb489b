"""`lock`, `render` and `build`: everything up to the runners, with no model run."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from pathlib import Path

from orchestrator.graph.scheduler import drive
from orchestrator.imaging import context
from orchestrator.imaging.recipes import Recipe
from orchestrator.pins import lockfile, locking
from orchestrator.results import Builds, Locked, RenderedImage, Runner, StepResult
from orchestrator.steps import runner
from orchestrator.workflows import limits
from orchestrator.workflows.layout import Layout, output_folder
from orchestrator.workflows.pipeline import SPARE_THREADS, Pipeline, summarise
from orchestrator.workflows.selection import PathLike, select
from orchestrator.workflows.workspace import Workspace, open_workspace


def lock(
    manifest: PathLike,
    *,
    only: Sequence[str] = (),
    revisions: Sequence[str] = (),
    update: bool = False,
    locked: bool = False,
    offline: bool = False,
) -> Locked:
    """Adds what the lock lacks. With `update`, resolves afresh all that the selected cells use."""
    selection = select(manifest, only, revisions)
    needed = selection.wants()
    sections = [want.name for want in locking.with_bases(needed)]
    with open_workspace(selection, locked, offline) as workspace:
        before = lockfile.read(workspace.lock_path)
        workspace.fill_lock(needed, sections if update else ())
        return Locked(
            path=str(workspace.lock_path.resolve()),
            changed=workspace.lock != before,
            commits=dict(workspace.lock.commits),
            sections={name: len(workspace.lock.sections[name].packages) for name in sections},
        )


def render(
    manifest: PathLike,
    *,
    out: PathLike | None = None,
    only: Sequence[str] = (),
    revisions: Sequence[str] = (),
    locked: bool = False,
    offline: bool = False,
) -> tuple[RenderedImage, ...]:
    """Writes each image's Dockerfile and context. They are returned in an order in which they build."""
    selection = select(manifest, only, revisions)
    with open_workspace(selection, locked, offline) as workspace:
        folder = output_folder(out, selection)
        return workspace.renewing(
            selection.wants(), lambda: drive(lambda: asyncio.to_thread(_render, workspace, folder), 1)
        )


def build(
    manifest: PathLike,
    *,
    out: PathLike | None = None,
    only: Sequence[str] = (),
    revisions: Sequence[str] = (),
    jobs: int | None = None,
    locked: bool = False,
    offline: bool = False,
) -> Builds:
    """Builds each runner and its image. A build that fails is raised."""
    selection, slots = select(manifest, only, revisions), limits.jobs(jobs)
    setups = selection.setups.values()
    needed = [want for each in setups for want in runner.needs(each.release.version, each.build, selection.host)]
    journal: list[StepResult] = []
    with open_workspace(selection, locked, offline) as workspace:
        folder = output_folder(out, selection)

        async def build_all() -> list[Runner]:
            pipeline = Pipeline(workspace, Layout(folder, workspace.catalogue.commit), slots, journal)
            ready = await asyncio.gather(*(pipeline.runner(each, prove_image=True) for each in setups))
            return [each.summary for each in ready]

        runners = workspace.renewing(needed, lambda: drive(build_all, slots + SPARE_THREADS))
    return Builds(runners=tuple(dict.fromkeys(runners)), steps=summarise(journal))


def _render(workspace: Workspace, folder: Path) -> tuple[RenderedImage, ...]:
    catalogue, wanted = workspace.catalogue, []
    for setup in workspace.selection.setups.values():
        if job := workspace.export_job(setup):
            wanted.append(catalogue.by_tag(job.step.image))
        wanted.append(runner.self_building_image(workspace.runner_job(setup), setup.experiment.preset, catalogue))
        wanted.append(catalogue.image(setup.settings.target.image))
    recipes: list[Recipe] = list({each.key: each for recipe in wanted for each in recipe.lineage()}.values())
    slugs = [recipe.slug for recipe in recipes]
    rendered = []
    for recipe in recipes:
        place = folder / (
            recipe.slug if slugs.count(recipe.slug) == 1 else f"{recipe.slug}-{recipe.tag.rpartition(':')[2]}"
        )
        workspace.supplies.provide(recipe.context.values(), f"image {recipe.name}")
        context.write_folder(recipe, workspace.store.blobs, place)
        rendered.append(
            RenderedImage(name=recipe.name, tag=recipe.tag, architecture=recipe.architecture, directory=str(place))
        )
    return tuple(rendered)
