"""The executor for this machine. The engine and its images are obtained only when a step needs them."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Awaitable
from contextlib import nullcontext

from orchestrator.devices import holding
from orchestrator.graph.scheduler import Once, Slots, noting_failure
from orchestrator.graph.step import Job
from orchestrator.imaging import dockerfile, packing
from orchestrator.imaging.recipes import Recipe
from orchestrator.results import StepResult
from orchestrator.store.records import Record
from orchestrator.workflows import limits, sealing
from orchestrator.workflows.depot import Depot
from orchestrator.workflows.machines import natively


class LocalExecutor:
    """Its modules that import the docker SDK are loaded late, to keep a cached run quick."""

    def __init__(self, depot: Depot, slots: Slots, journal: list[StepResult]) -> None:
        self._depot, self._store, self._slots, self._journal = depot, depot.store, slots, journal
        self._images: Once[None] = Once()
        self.image_records: dict[str, Record] = {}  # By tag.
        self._compiling = 0

    async def prepare(self, job: Job) -> None:
        depot = self._depot
        self._compiling += job.compiles
        if job.step.image:
            await self.image(depot.catalogue.by_tag(job.step.image))
        await asyncio.to_thread(depot.supplies.provide, job.step.inputs.values(), f"{job.step.kind} {job.label}")

    def execute(self, job: Job) -> Record:
        # A timing is the one kind that is not reusable, and has the host to itself already.
        with holding.host_shared() if job.reusable and not (job.builder and job.builder.destination) else nullcontext():
            if job.builder:
                return sealing.execute(job, lambda seal: natively.start(job, seal), self._store)
            engine = self._depot.engine()
            compilers = limits.compilers(engine.memory, engine.cores, min(self._compiling, self._slots.count))
            start = functools.partial(self._depot.warm.run, job, most_idle=self._slots.count)
            return sealing.execute(job, start, self._store, compilers)

    def image(self, recipe: Recipe) -> Awaitable[None]:
        """Afterwards the engine has the image."""
        return self._images(recipe.key, lambda: self._obtain(recipe))

    async def recall(self, recipe: Recipe) -> bool:
        """Whether the image was ever built, by the word of the store or its cache alone. If so it counts as used."""
        await asyncio.gather(*(self._recall(each) for each in recipe.lineage() if each.tag not in self.image_records))
        return recipe.tag in self.image_records

    async def _recall(self, recipe: Recipe) -> None:
        record = await asyncio.to_thread(self._store.find, recipe.declared)
        if record and packing.CONFIG in record.outputs and recipe.tag not in self.image_records:
            self._note(recipe, record, cached=True)

    async def _obtain(self, recipe: Recipe) -> None:
        limits.fit(self._slots, await asyncio.to_thread(self._depot.engine))
        if await asyncio.to_thread(self._adopt, recipe):
            for ancestor in recipe.lineage()[:-1]:  # So that the store knows of them, and `gc` finds them.
                await asyncio.to_thread(self._adopt, ancestor)
            return
        if await self._restore(recipe):
            return
        await asyncio.to_thread(self._require_emulation, recipe)
        fetching = asyncio.to_thread(self._depot.supplies.provide, recipe.context.values(), f"image {recipe.name}")
        await asyncio.gather(fetching, *map(self.image, recipe.parents))
        await self._slots.run(lambda: self._build(recipe))

    async def _restore(self, recipe: Recipe) -> bool:
        """From the cache or a bundle. It needs neither the downloads nor the images that only helped to build it."""
        from orchestrator.imaging import stock

        if not (record := await asyncio.to_thread(stock.stocked, recipe, self._store)):
            return False
        if lower := dockerfile.lower(recipe):
            await self.image(lower)

        def load() -> bool:
            with holding.host_shared():
                return stock.restore(recipe, record, self._depot.engine(), self._store)

        if not await self._slots.run(load):
            return False
        self._note(recipe, record, cached=True)
        return True

    def _require_emulation(self, recipe: Recipe) -> None:
        """Before anything is downloaded for an image that could not be built."""
        from orchestrator.engine import emulation

        if not dockerfile.only_copies(recipe):
            emulation.require(self._depot.engine(), recipe.architecture, f"image {recipe.name}")

    def _adopt(self, recipe: Recipe) -> bool:
        from orchestrator.imaging import stock

        if record := stock.adopt(recipe, self._depot.engine(), self._store):
            self._note(recipe, record, cached=True)
        return record is not None

    def _build(self, recipe: Recipe) -> None:
        from orchestrator.imaging import building

        with self._store.working_on(recipe.key):
            if self._adopt(recipe):  # Another process built it while we waited.
                return
            with holding.host_shared(), noting_failure(self._journal, "image", recipe.key, recipe.name):
                record = building.build(recipe, self._depot.engine(), self._store)
            self._note(recipe, record, cached=False)

    def _note(self, recipe: Recipe, record: Record, cached: bool) -> None:
        self.image_records[recipe.tag] = record
        self._store.mark_used(record, recipe.commit)
        seconds = 0 if cached else round(record.seconds, 2)
        self._journal.append(
            StepResult(kind="image", key=recipe.key, label=recipe.name, cached=cached, seconds=seconds)
        )
