"""`render`: the Dockerfiles and contexts of a plan's images."""

from __future__ import annotations

import asyncio
import functools
import glob
from collections.abc import Iterator, Sequence
from pathlib import Path

from orchestrator import digests, files, progress
from orchestrator.evaluate.output_folders import output_folder
from orchestrator.evaluate.presence import present
from orchestrator.evaluate.project import Project, open_project
from orchestrator.executors import sealed
from orchestrator.graph.node import walk
from orchestrator.graph.scheduler import drive
from orchestrator.graph.step import Job
from orchestrator.imaging import contexts
from orchestrator.imaging.recipes import Recipe
from orchestrator.pins import eula
from orchestrator.places import PathLike
from orchestrator.plan.selection import select
from orchestrator.results import RenderedImage
from orchestrator.steps import runner
from orchestrator.steps.runner import PlainRunnerNode
from orchestrator.store import address
from orchestrator.store.local import Store


def render(
    manifest: PathLike,
    *,
    out: PathLike | None = None,
    only: Sequence[str] = (),
    revisions: Sequence[str] = (),
    locked: bool = False,
    offline: bool = False,
    cache: PathLike | None = None,
    cache_read_only: bool = False,
    presets: Sequence[PathLike] = (),
    accept_eula: bool = False,
) -> tuple[RenderedImage, ...]:
    """Writes each image's Dockerfile and context. They are returned in an order in which they build."""
    selection = present(select(manifest, only, revisions, presets), "build", accept_eula)
    with open_project(selection, locked, offline, address.parse(cache, cache_read_only, offline)) as project:
        folder = output_folder(out, selection, "render")
        project.skip_unready()
        work = functools.partial(asyncio.to_thread, _render, project, folder, accept_eula)
        return project.with_lock(lambda: drive(work, 1))


def _images(project: Project) -> Iterator[tuple[Recipe, Job | None]]:
    """Each image, with the job whose sources its context needs. A runner's image compiles the runner itself."""
    catalogue = project.resolver.catalogue
    lookup = project.lookup()
    for node in walk(project.plan.nodes):
        yield from ((recipe, None) for recipe in node.images(catalogue))
        if isinstance(node, PlainRunnerNode) and (step := lookup.step(node)) and step.job.step.image:
            if node.build.route == "python":
                yield catalogue.by_tag(step.job.step.image), None
            else:
                yield runner.self_building_image(step.job, node.preset, catalogue), step.job


def _render(project: Project, folder: Path, accept_eula: bool) -> tuple[RenderedImage, ...]:
    wanted = list(_images(project))
    jobs = {recipe.key: job for recipe, job in wanted if job and job.step.sources}
    lineages = (recipe.lineage() for recipe in eula.permitted([recipe for recipe, _ in wanted], accept_eula))
    recipes = list({recipe.key: recipe for lineage in lineages for recipe in lineage}.values())
    slugs = [recipe.slug for recipe in recipes]
    places = [
        folder / (recipe.slug if slugs.count(recipe.slug) == 1 else f"{recipe.slug}-{recipe.tag.rpartition(':')[2]}")
        for recipe in recipes
    ]
    files.open_ledger(folder, [f"{glob.escape(place.name)}/" for place in places])
    for recipe, place in zip(recipes, places, strict=True):
        _check_room(recipe, place, has_sources=recipe.key in jobs)
    for recipe, place in zip(recipes, places, strict=True):  # These can be read even if a download fails.
        files.write_text(place / "Dockerfile", recipe.dockerfile)
    for recipe, place in zip(recipes, places, strict=True):
        project.resolver.input_files.provide(recipe.context.values(), f"image {recipe.name}")
        contexts.write_folder(recipe, project.store.blobs, place)
        if job := jobs.get(recipe.key):
            _write_sources(job, project.store, place)
    return tuple(
        RenderedImage(name=recipe.name, tag=recipe.tag, architecture=recipe.architecture, directory=str(place))
        for recipe, place in zip(recipes, places, strict=True)
    )


def _check_room(recipe: Recipe, place: Path, has_sources: bool) -> None:
    """A folder with no ledger of its packages may hold them all the same, and they are known by their content."""
    for name in ("Dockerfile", *(["rootfs.tar"] if recipe.bootstrap else [])):
        files.require_ours(place / name)
    for name, sha256 in recipe.context.items():
        path = place / name
        if files.is_foreign(path) and path.is_file() and digests.of_file(path) == sha256:
            files.enter(path)
        files.require_ours(path)
    for name in sorted({name.partition("/")[0] for name in recipe.context if "/" in name}):
        for path in filter(files.is_foreign, _files_under(place / name)):
            progress.notice(f"{path} is not in the lock. It was left, and a build of that folder may use it.")
    if has_sources:
        for path in _files_under(place / "src"):
            files.require_ours(path)


def _write_sources(job: Job, store: Store, place: Path) -> None:
    files.remove(place / "src")
    try:
        sealed.lay_out_sources(job.step, store, place)
    finally:
        for path in _files_under(place / "src"):
            files.enter(path)


def _files_under(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()]
