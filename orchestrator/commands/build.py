"""`lock`, `render` and `build`: everything up to the runners, with no model run."""

from __future__ import annotations

import asyncio
import glob
from collections.abc import Awaitable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from orchestrator import digests, files, ownership, progress
from orchestrator.analysis import budgets
from orchestrator.errors import Failure, InputError, suggest
from orchestrator.evaluate.evaluator import SPARE_THREADS, Pipeline, summarise
from orchestrator.evaluate.presence import present
from orchestrator.evaluate.project import Workspace, open_workspace
from orchestrator.executors import limits, sealed
from orchestrator.graph.scheduler import drive
from orchestrator.graph.step import Job, StepFailure
from orchestrator.imaging import context
from orchestrator.imaging.contents import MACHINES, Architecture
from orchestrator.imaging.recipes import Recipe
from orchestrator.pins import eula, lockfile, locking
from orchestrator.pins.requirements import Requirement
from orchestrator.plan.layout import output_folder
from orchestrator.plan.selection import PathLike, Setup, select
from orchestrator.results import Builds, Locked, Package, RenderedImage, Runner, StepResult
from orchestrator.steps import products, runner, toolchains
from orchestrator.steps.firmware import FirmwareBuild
from orchestrator.store import address
from orchestrator.store.local import Store

T = TypeVar("T")


def lock(
    manifest: PathLike,
    *,
    only: Sequence[str] = (),
    revisions: Sequence[str] = (),
    update: bool = False,
    update_revisions: bool = False,
    locked: bool = False,
    offline: bool = False,
    cache: PathLike | None = None,
    cache_read_only: bool = False,
    presets: Sequence[PathLike] = (),
    architecture: Architecture | None = None,
) -> Locked:
    """Adds what the lock lacks. With `update`, resolves afresh all that the selected cells use, branches included.

    `architecture` is that of the host that is to use the lock, by default this one's.
    """
    if architecture and architecture not in MACHINES:
        raise InputError(f"unknown architecture '{architecture}'", suggest(architecture, MACHINES))
    if locked and update_revisions:
        raise InputError("--update-revisions changes the lock, which --locked forbids", "Leave out one of them.")
    selection = present(select(manifest, only, revisions, presets, architecture), "build")
    with open_workspace(selection, locked, offline, address.parse(cache, cache_read_only, offline)) as workspace:
        before = lockfile.read(workspace.lock_path)
        workspace.leave_out_unready(workspace.requirements)
        workspace.fill_lock(workspace.requirements, update=update or update_revisions, packages=update)
        workspace.renewing(workspace.requirements, lambda: workspace.share_downloads(workspace.requirements()))
        sections = [requirement.name for requirement in locking.with_bases(workspace.requirements())]
        return Locked(
            path=str(workspace.lock_path.resolve()),
            changed=workspace.lock.differs_from(before),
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
    cache: PathLike | None = None,
    cache_read_only: bool = False,
    presets: Sequence[PathLike] = (),
    accept_eula: bool = False,
) -> tuple[RenderedImage, ...]:
    """Writes each image's Dockerfile and context. They are returned in an order in which they build."""
    selection = present(select(manifest, only, revisions, presets), "build", accept_eula)
    with open_workspace(selection, locked, offline, address.parse(cache, cache_read_only, offline)) as workspace:
        folder = output_folder(out, selection, "render")
        workspace.leave_out_unready(workspace.requirements)
        return workspace.renewing(
            workspace.requirements,
            lambda: drive(lambda: asyncio.to_thread(_render, workspace, folder, eula.is_accepted(accept_eula)), 1),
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
    cache: PathLike | None = None,
    cache_read_only: bool = False,
    presets: Sequence[PathLike] = (),
    packages: Sequence[str] = (),
) -> Builds:
    """Builds each runner and its image, and for each revision the `packages`. A build that fails is raised."""
    kinds = list(dict.fromkeys([packages] if isinstance(packages, str) else packages))
    if unknown := [kind for kind in kinds if kind not in toolchains.KINDS]:
        raise InputError(f"unknown package '{unknown[0]}'", suggest(unknown[0], toolchains.KINDS))
    selection, slots = present(select(manifest, only, revisions, presets), "build"), limits.jobs(jobs)
    journal: list[StepResult] = []
    with open_workspace(selection, locked, offline, address.parse(cache, cache_read_only, offline)) as workspace:
        folder = output_folder(out, selection, "build")
        workspace.leave_out_unready(workspace.runner_wants)
        setups = [each for each in workspace.selection.distinct if each.experiment.preset]
        # An experiment that names a Mac speaks for its revision, since xcframeworks need one.
        speakers = {
            each.cell.revision: each for each in sorted(setups, key=lambda s: s.settings.target.kind in ("mac", "none"))
        }
        asked = [(setup, kind) for setup in speakers.values() for kind in kinds]

        def needs() -> list[Requirement]:
            return [
                *(requirement for each in asked for requirement in workspace.routes.package(*each).requirements),
                *workspace.runner_wants(),
            ]

        async def build_all() -> tuple[list[Runner], list[Package]]:
            pipeline = Pipeline(workspace, folder, slots, journal)
            runners = asyncio.gather(*(_runner(workspace, pipeline, each) for each in setups))
            return await asyncio.gather(
                runners, asyncio.gather(*(_package(workspace, pipeline, *each) for each in asked))
            )

        runners, made = workspace.renewing(needs, lambda: drive(build_all, slots + SPARE_THREADS))
    return Builds(runners=tuple(dict.fromkeys(runners)), steps=summarise(journal), packages=tuple(made))


async def _runner(workspace: Workspace, pipeline: Pipeline, setup: Setup) -> Runner:
    log = pipeline.layout.runner(setup) / "build.log"
    built = (await _with_log(pipeline.runner(setup, whole=True), log, workspace)).summary
    if reason := budgets.breach_by_runner(built, setup.budgets):
        raise Failure(f"{setup.cell.revision}/{setup.cell.experiment}: {reason}", budgets.REMEDY)
    return built


async def _package(workspace: Workspace, pipeline: Pipeline, setup: Setup, kind: str) -> Package:
    job = workspace.routes.package(setup, kind).job(workspace.catalogue, f"{setup.cell.revision}/{kind}")
    folder = pipeline.layout.package(setup, kind)
    record = await _with_log(pipeline.resolve(job), folder.with_suffix(".log"), workspace)
    await asyncio.to_thread(pipeline.hand_over, record.outputs, "package/", folder)
    names = sorted({name.split("/")[1] for name in record.outputs if name.startswith("package/")})
    return Package(
        kind=kind,
        commit=job.commit,
        paths=tuple(str(folder / name) for name in names),
        sealed=job.builder is None,
        toolchain=products.result(record, workspace.store.blobs)["toolchain"],
    )


async def _with_log(step: Awaitable[T], log: Path, workspace: Workspace) -> T:
    try:
        return await step
    except StepFailure as failure:
        workspace.store.blobs.copy(failure.log.sha256, log)
        raise Failure(failure.message, f"{failure.remedy} Its log is {log}.".strip()) from None


def _wanted(workspace: Workspace) -> Iterator[tuple[Recipe, Job | None]]:
    """Each image, with the job whose sources its context needs."""
    catalogue = workspace.catalogue
    for setup in workspace.selection.distinct:
        if job := workspace.export_job(setup):
            yield catalogue.by_tag(job.step.image), None
        if not setup.has_plain_runner:
            build = workspace.routes.build(setup)
            images = (build.image if isinstance(build, FirmwareBuild) else None, workspace.answering_image(setup))
            yield from ((catalogue.recipe(each), None) for each in images if each)
            continue
        job = workspace.runner_job(setup)
        if workspace.routes.build(setup).route == "python":
            yield catalogue.by_tag(job.step.image), None
        elif job.step.image:
            yield runner.self_building_image(job, setup.experiment.preset, catalogue), job
        if image := setup.settings.target.image or workspace.adb_image(setup):
            yield catalogue.image(image), None


def _render(workspace: Workspace, folder: Path, with_fvp: bool) -> tuple[RenderedImage, ...]:
    wanted = list(_wanted(workspace))
    if not with_fvp and any(recipe.name == "fvp" for recipe, _ in wanted):
        progress.notice(f"The FVP's image is left out: {eula.REFUSAL}. {eula.REMEDY}")
        wanted = [each for each in wanted if each[0].name != "fvp"]
    jobs = {recipe.key: job for recipe, job in wanted if job and job.step.sources}
    recipes: list[Recipe] = list({each.key: each for recipe, _ in wanted for each in recipe.lineage()}.values())
    slugs = [recipe.slug for recipe in recipes]
    places = [
        folder / (recipe.slug if slugs.count(recipe.slug) == 1 else f"{recipe.slug}-{recipe.tag.rpartition(':')[2]}")
        for recipe in recipes
    ]
    ownership.open_ledger(folder, [f"{glob.escape(place.name)}/" for place in places])
    for recipe, place in zip(recipes, places, strict=True):
        _check_room(recipe, place, has_sources=recipe.key in jobs)
    for recipe, place in zip(recipes, places, strict=True):  # These can be read even if a download fails.
        files.write_text(place / "Dockerfile", recipe.dockerfile)
    for recipe, place in zip(recipes, places, strict=True):
        workspace.input_files.provide(recipe.context.values(), f"image {recipe.name}")
        context.write_folder(recipe, workspace.store.blobs, place)
        if job := jobs.get(recipe.key):
            _write_sources(job, workspace.store, place)
    return tuple(
        RenderedImage(name=recipe.name, tag=recipe.tag, architecture=recipe.architecture, directory=str(place))
        for recipe, place in zip(recipes, places, strict=True)
    )


def _check_room(recipe: Recipe, place: Path, has_sources: bool) -> None:
    """A folder with no ledger of its packages may hold them all the same, and they are known by their content."""
    for name in ("Dockerfile", *(["rootfs.tar"] if recipe.bootstrap else [])):
        ownership.require(place / name)
    for name, sha256 in recipe.context.items():
        path = place / name
        if ownership.is_foreign(path) and path.is_file() and digests.of_file(path) == sha256:
            ownership.enter(path)
        ownership.require(path)
    for name in sorted({name.partition("/")[0] for name in recipe.context if "/" in name}):
        for path in filter(ownership.is_foreign, _files_under(place / name)):
            progress.notice(f"{path} is not in the lock. It was left, and a build of that folder may use it.")
    if has_sources:
        for path in _files_under(place / "src"):
            ownership.require(path)


def _write_sources(job: Job, store: Store, place: Path) -> None:
    files.remove(place / "src")
    try:
        sealed.lay_out_sources(job.step, store, place)
    finally:
        for path in _files_under(place / "src"):
            ownership.enter(path)


def _files_under(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()]
