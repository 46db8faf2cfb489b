"""Asks the graph for a cell's export, runner and run, each made once however many cells share it."""

from __future__ import annotations

import asyncio
import dataclasses
import time
from collections.abc import Awaitable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator import digests, files
from orchestrator.errors import Failure, OrchestratorError
from orchestrator.evaluate.project import Workspace
from orchestrator.executors import limits
from orchestrator.executors.local import LocalExecutor
from orchestrator.formats.pte import Program
from orchestrator.graph import cache
from orchestrator.graph.scheduler import Once, Scheduler, Slots, noting_failure
from orchestrator.graph.step import Job
from orchestrator.imaging.recipes import Recipe
from orchestrator.manifest.models import GivenModel
from orchestrator.plan.layout import Layout
from orchestrator.plan.selection import Setup
from orchestrator.results import Runner, StepResult
from orchestrator.steps import export, firmware, products, provenance, runner, source, weights
from orchestrator.steps.runner import BuiltRunner
from orchestrator.store.blobs import Blob
from orchestrator.store.records import Record

SPARE_THREADS = 16  # Beside the slots, for downloads and cache look-ups.
_ATTESTED = (".pte", ".ptd", ".bpte")


@dataclass(frozen=True)
class ReadyRunner:
    built: runner.BuiltRunner
    summary: Runner


class Pipeline:
    """What it makes is also copied to the output folder, and listed in `journal`."""

    makes_images = True  # Of each finished runner, labelled with its commit.

    def __init__(self, workspace: Workspace, folder: Path, jobs: int, journal: list[StepResult]) -> None:
        self.layout = Layout(folder, workspace.routes)
        self._workspace, self._store, self._journal = workspace, workspace.store, journal
        slots = Slots(jobs) if workspace.cluster else Slots(jobs, limits.shared_memory())
        self._executor = (workspace.cluster.start if workspace.cluster else LocalExecutor)(workspace, slots, journal)
        self._scheduler = Scheduler(workspace.store, self._executor, slots, journal)
        self._exports: Once[export.Exported] = Once()
        self._runners: Once[ReadyRunner] = Once()
        self._attested: set[str] = set()

    def exported(self, setup: Setup) -> Awaitable[export.Exported]:
        return self._exports(self.layout.pte(setup), lambda: self._export(setup))

    def runner(self, setup: Setup, whole: bool = False) -> Awaitable[ReadyRunner]:
        """If `whole`, the install tree is handed over too, and the engine must have the runner's image."""
        return self._runners(self.layout.runner(setup), lambda: self._runner(setup, whole))

    async def prepare_run(self, setup: Setup, model: export.Exported, built: BuiltRunner) -> None:
        if setup.settings.target.image:
            await self._executor.prepare(self._workspace.run_job(setup, model, built))
        elif not self._workspace.cluster and (name := self._workspace.adb_image(setup)):
            await self._executor.image(self._workspace.catalogue.image(name))

    async def resolve(self, job: Job) -> Record:
        record = await self._scheduler.resolve(job)
        products.check_commit(record, self._store.blobs, job.commit)
        if job.reusable:
            self._store.mark_used(record, job.commit, cache.originals(self._store, job))
        if job.step.image:
            await self._executor.recall(recipe := self._workspace.catalogue.by_tag(job.step.image))
            self.attest_images(recipe)
        return record

    def attest_images(self, recipe: Recipe) -> None:
        known = self._executor.image_records
        for each in recipe.lineage():
            if each.tag in known and each.tag not in self._attested:
                self._attested.add(each.tag)
                files.write_text(self.layout.image_statement(each), provenance.of_image(each, known))

    def _attest(self, path: Path, subjects: Mapping[str, Blob], job: Job, record: Record) -> None:
        files.write_text(_statement(path), provenance.of_step(subjects, job, record, self._executor.image_records))

    def was_executed(self, record: Record) -> bool:
        return record.key in self._scheduler.executed

    @contextmanager
    def noting_run(self, setup: Setup) -> Iterator[None]:
        """For a run on a device, which is no step of the graph."""
        key, started = digests.of_json(["run", setup.cell.id]), time.monotonic()
        with noting_failure(self._journal, "run", key, setup.cell.id):
            yield
        seconds = round(time.monotonic() - started, 2)
        self._journal.append(StepResult(kind="run", key=key, label=setup.cell.id, cached=False, seconds=seconds))

    def hand_over(self, outputs: Mapping[str, Blob], prefix: str, folder: Path) -> None:
        """Afterwards `folder` holds the outputs under `prefix`, and nothing of an earlier build's."""
        wanted = {folder / name.removeprefix(prefix): blob for name, blob in outputs.items() if name.startswith(prefix)}
        for path in [each for each in folder.rglob("*") if not each.is_dir() and each not in wanted]:
            files.remove(path)
        for path, blob in wanted.items():
            self._store.blobs.copy(blob.sha256, path, executable=path.parent.name == "bin" or ".so" in path.name)

    async def _export(self, setup: Setup) -> export.Exported:
        input_files, layout = self._workspace.input_files, self.layout
        if job := self._workspace.export_job(setup):
            try:
                exported = export.exported(record := await self.resolve(job), self._store.blobs)
            except OrchestratorError:  # An earlier export's files would pass for this one's.
                beside = [layout.pte(setup).with_suffix(each) for each in (".etrecord", ".ptd", ".bpte")]
                for path in (_statement(layout.pte(setup)), layout.pte(setup), *beside):
                    files.remove(path)
                raise
            self._store.add_origin(exported.pte.sha256, job.commit)
            subjects = {
                layout.pte(setup).with_suffix(each).name: record.outputs.get(f"model{each}") for each in _ATTESTED
            }
            self._attest(layout.pte(setup), {name: blob for name, blob in subjects.items() if blob}, job, record)
        else:
            assert isinstance(setup.model, GivenModel)
            exported = await asyncio.to_thread(export.given, setup.model, input_files)
            given = [each.sha256 for each in (exported.pte, exported.weights) if each]
            await asyncio.to_thread(input_files.provide, given, setup.cell.model)
        made = {
            ".pte": exported.pte,
            ".etrecord": exported.etrecord,
            ".ptd": exported.weights,
            ".bpte": exported.bundle,
        }
        for suffix, blob in made.items():
            if blob:
                await asyncio.to_thread(self._store.blobs.copy, blob.sha256, layout.pte(setup).with_suffix(suffix))
            elif job:
                files.remove(layout.pte(setup).with_suffix(suffix))
        if tokenizer := weights.tokenizer(setup.model.assets, self._workspace.catalogue):
            await asyncio.to_thread(input_files.provide, [tokenizer], setup.cell.model)
            await asyncio.to_thread(self._store.blobs.copy, tokenizer, layout.tokenizer(setup))
        else:
            files.remove(layout.tokenizer(setup))
        return exported

    async def _programs_for(self, setup: Setup) -> list[Program]:
        """All that a selective runner is to run. An export that fails is its own cells' fault, and no other's."""
        exports = [self.exported(each) for each in self._workspace.peers(setup)]
        await asyncio.gather(*exports, return_exceptions=True)
        programs = []
        for each in exports:
            with suppress(Failure):
                programs.append((await each).program)
        return programs or [(await exports[0]).program]

    async def _runner(self, setup: Setup, whole: bool) -> ReadyRunner:
        build, preset, folder = self._workspace.routes.build(setup), setup.experiment.preset, self.layout.runner(setup)
        own = firmware.ELF if setup.hardware else runner.PROGRAM
        path = folder / Path(own).name
        try:
            programs = await self._programs_for(setup) if setup.experiment.selective else None
            job = self._workspace.runner_job(setup, await self.exported(setup) if setup.hardware else None, programs)
            record = await self.resolve(job)
        except OrchestratorError:  # An earlier runner would pass for this one.
            for each in (path, _statement(path), *folder.glob("firmware.*")):
                files.remove(each)
            raise
        built = runner.built(record, self._store.blobs, job.commit)
        if whole and isinstance(build, source.SourceBuild) and build.runs:
            libraries = runner.built(await self.resolve(source.installing(job)), self._store.blobs, job.commit)
            built = dataclasses.replace(built, installed=libraries.installed)
        image = runner.image(built, preset, build.platform) if self.makes_images else None
        if image and (whole or self.was_executed(record) or not await self._executor.recall(image)):
            await self._executor.image(image)
            await self._executor.recall(image)  # A worker may have built it.
        program, install = built.files.get(own), folder / "install" if whole and built.installed else None

        def copy() -> None:
            if setup.hardware:
                self.hand_over(built.files, "root/runner/", folder)
            elif program:
                self.hand_over(built.files, "root/runner/lib/", folder / "lib")
                self._store.blobs.copy(program.sha256, path, executable=True)
            if build.route == "source":
                self._store.blobs.copy(record.outputs["log"].sha256, folder / "build.log")
            if install:
                self.hand_over(built.installed, "install/", install)

        await asyncio.to_thread(copy)
        if program:
            handed = {name: blob for name, blob in built.files.items() if name.startswith("root/runner/")}
            self._attest(path, {name.removeprefix("root/runner/"): blob for name, blob in handed.items()}, job, record)
        if image:
            self.attest_images(image)
        summary = Runner(
            preset=preset,
            commit=built.commit,
            sha256=program.sha256 if program else "",
            size=program.size if program else 0,
            image=image.tag if image else built.image or "",
            path=str(path) if program else "",
            route=build.route or "source",
            sealed=job.builder is None,
            stripped_size=built.stripped_size,
            libraries_size=sum(blob.size for name, blob in built.files.items() if name.startswith("root/runner/lib/")),
            saved_size=built.saved_size,
            toolchain=dict(build.toolchain if isinstance(build, firmware.FirmwareBuild) else built.toolchain),
            footprint=built.footprint,
            install=str(install) if install else None,
        )
        return ReadyRunner(built, summary)


def _statement(path: Path) -> Path:
    return path.with_name(path.name + provenance.SUFFIX)


def summarise(journal: Iterable[StepResult]) -> tuple[StepResult, ...]:
    """Each step once: as done if it was done at any time in this run, and else as found in the cache."""
    entries = list(journal)
    done = {entry.key for entry in entries if not entry.cached}
    steps: dict[object, StepResult] = {}
    for entry in entries:
        if entry.cached and entry.key not in done:
            steps[entry.key] = entry
        elif not entry.cached:  # The processes of one timing are one step.
            name = entry.label if entry.kind == "run" else (entry.key, entry.label)
            before = steps[name].seconds if name in steps else 0
            steps[name] = dataclasses.replace(entry, seconds=round(before + entry.seconds, 2))
    return tuple(steps.values())
