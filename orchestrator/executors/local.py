"""The executor for this machine. The engine and its images are obtained only when a step needs them."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass

from orchestrator import places, progress
from orchestrator.devices import locks
from orchestrator.devices.address import DeviceAddress, this_host
from orchestrator.devices.bench import Bench
from orchestrator.engine.on_demand import OnDemand
from orchestrator.errors import from_os_error
from orchestrator.executors import limits, native, sealed
from orchestrator.executors.warm import WarmPool
from orchestrator.graph.scheduler import Once, noting_failure
from orchestrator.graph.slots import Slots
from orchestrator.graph.step import Job
from orchestrator.imaging import recipes, repack
from orchestrator.imaging.recipes import Package, Recipe
from orchestrator.pins.catalogue import Catalogue
from orchestrator.results import StepResult
from orchestrator.store.address import CacheAddress
from orchestrator.store.local import Store, open_store
from orchestrator.store.records import Record


@dataclass(frozen=True)
class Machine:
    """This machine's store and engine. Calling `engine` finds or starts it."""

    store: Store
    engine: OnDemand
    containers: WarmPool


@contextmanager
def open_machine(cache: CacheAddress | None) -> Iterator[Machine]:
    try:
        with open_store(places.home(), cache=cache) as store, OnDemand(places.home()) as engine:
            yield Machine(store, engine, WarmPool(store, engine))
    except OSError as error:
        raise from_os_error(error) from error


class LocalExecutor:
    """Its modules that import the docker SDK are loaded late, to keep a cached run quick."""

    def __init__(self, machine: Machine, catalogue: Catalogue, slots: Slots, journal: list[StepResult]) -> None:
        self.image_records: dict[str, Record] = {}
        self._machine = machine
        self._store = machine.store
        self._catalogue = catalogue
        self._slots = slots
        self._journal = journal
        self._images: Once[None] = Once()
        self._supplies: Once[list[Package] | None] = Once()
        self._compiling = 0

    @contextmanager
    def bench(self, device: DeviceAddress) -> Iterator[Bench]:
        with closing(device.link()) as link:
            yield Bench(link, device.kind)

    def timing(self, in_containers: bool, alone: bool) -> AbstractContextManager[None]:
        return locks.host_alone() if alone else locks.host_shared()

    def timed_on(self, label: str) -> str:
        return this_host()

    async def prepare(self, job: Job) -> None:
        self._compiling += job.compiles
        if job.step.image:
            await self.image(self._catalogue.by_tag(job.step.image))
        purpose = f"{job.step.kind} {job.label}"
        await asyncio.to_thread(self._catalogue.input_files.provide, job.step.inputs.values(), purpose)

    def execute(self, job: Job) -> Record:
        # A timing is the one kind that is not reusable, and has the host to itself already.
        with locks.host_shared() if job.reusable and not (job.builder and job.builder.destination) else nullcontext():
            if job.builder:
                return sealed.execute(job, lambda seal: native.start(job, seal), self._store)
            engine = self._machine.engine()
            compilers = limits.compilers(engine.memory, engine.cores, min(self._compiling, self._slots.count))
            start = functools.partial(self._machine.containers.run, job, most_idle=self._slots.count)
            return sealed.execute(job, start, self._store, compilers)

    async def warm_up(self, jobs: Sequence[Job]) -> None:
        """Afterwards a loaded container waits for each of the first jobs, as many as there are slots."""
        pool = self._machine.containers
        limits.fit(self._slots, await asyncio.to_thread(self._machine.engine))
        wanted = [job for job in jobs if pool.can_keep(job)][: self._slots.count]

        def load(job: Job) -> None:
            with (
                progress.activity("load torch for the next export"),
                locks.host_shared(),
                sealed.staged(job, self._store) as seal,
            ):
                pool.load(job, seal, self._slots.count)

        async def prepare_and_load(job: Job) -> None:
            await self.prepare(job)
            await self._slots.run(functools.partial(load, job))

        await asyncio.gather(*map(prepare_and_load, wanted[pool.idle_count :]))

    def image(self, recipe: Recipe) -> Awaitable[None]:
        return self._images(recipe.key, lambda: self._obtain(recipe))

    async def recall(self, recipe: Recipe) -> bool:
        await asyncio.gather(
            *(self._recall(ancestor) for ancestor in recipe.lineage() if ancestor.tag not in self.image_records)
        )
        return recipe.tag in self.image_records

    async def _recall(self, recipe: Recipe) -> None:
        record = await asyncio.to_thread(self._store.find, recipe.declared)
        if record and repack.CONFIG in record.outputs and recipe.tag not in self.image_records:
            self._note(recipe, record, cached=True)

    async def _obtain(self, recipe: Recipe) -> None:
        if (downloaded := await self._supply(recipe)) is not None:
            await asyncio.gather(*map(self.image, recipe.parents))
            await self._slots.run(lambda: self._build(recipe))
            for package in downloaded:
                if package.stays_on_its_mirror:
                    self._store.blobs.spend(package.sha256)

    def _supply(self, recipe: Recipe) -> Awaitable[list[Package] | None]:
        return self._supplies(recipe.key, lambda: self._find_or_download(recipe))

    async def _find_or_download(self, recipe: Recipe) -> list[Package] | None:
        """None if the engine now has the image. Else its files are in the store, and these of them are new there."""
        limits.fit(self._slots, await asyncio.to_thread(self._machine.engine))
        if await asyncio.to_thread(self._adopt, recipe):
            for ancestor in recipe.lineage()[:-1]:  # So that the store knows of them, and `gc` finds them.
                await asyncio.to_thread(self._adopt, ancestor)
            return None
        if await self._restore(recipe):
            return None
        await asyncio.to_thread(self._require_emulation, recipe)
        for parent in recipe.parents:
            self.image(parent)
        # The parents' files come first, so that they are built while these download.
        await asyncio.gather(*map(self._supply, recipe.parents))
        missing = [package for package in recipe.packages if not self._store.blobs.location(package.sha256).exists()]
        provide = self._catalogue.input_files.provide
        await asyncio.to_thread(provide, recipe.context.values(), f"image {recipe.name}", keep=False)
        return missing

    async def _restore(self, recipe: Recipe) -> bool:
        """From the cache or a bundle. It needs neither the downloads nor the images that only helped to build it."""
        from orchestrator.imaging import transfer

        if not (record := await asyncio.to_thread(transfer.stocked, recipe, self._store)):
            return False
        if lower := recipes.lower(recipe):
            await self.image(lower)

        def load() -> bool:
            with locks.host_shared():
                return transfer.restore(recipe, record, self._machine.engine(), self._store)

        if not await self._slots.run(load):
            return False
        self._note(recipe, record, cached=True)
        return True

    def _require_emulation(self, recipe: Recipe) -> None:
        """Before anything is downloaded for an image that could not be built."""
        from orchestrator.engine import emulation

        if not recipes.only_copies(recipe):
            emulation.require(self._machine.engine(), recipe.architecture, f"image {recipe.name}")

    def _adopt(self, recipe: Recipe) -> bool:
        from orchestrator.imaging import transfer

        if record := transfer.adopt(recipe, self._machine.engine(), self._store):
            self._note(recipe, record, cached=True)
        return record is not None

    def _build(self, recipe: Recipe) -> None:
        from orchestrator.imaging import builder

        with self._store.working_on(recipe.key):
            if self._adopt(recipe):  # Another process built it while we waited.
                return
            with locks.host_shared(), noting_failure(self._journal, "image", recipe.key, recipe.name):
                record = builder.build(recipe, self._machine.engine(), self._store)
            self._note(recipe, record, cached=False)

    def _note(self, recipe: Recipe, record: Record, cached: bool) -> None:
        self.image_records[recipe.tag] = record
        self._store.mark_used(record, recipe.commit)
        seconds = 0 if cached else round(record.seconds, 2)
        self._journal.append(
            StepResult(kind="image", key=recipe.key, label=recipe.name, cached=cached, seconds=seconds)
        )
