"""Gives each node of a plan its result, once, after those of its dependencies."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from orchestrator import digests, files
from orchestrator.executors import Executor
from orchestrator.graph import cache
from orchestrator.graph.node import DeviceNode, FinishedStep, HostNode, Inputs, Node, StepNode
from orchestrator.graph.scheduler import Scheduler, noting_failure
from orchestrator.graph.step import Job, StepFailure
from orchestrator.imaging.recipes import Recipe
from orchestrator.pins.catalogue import Catalogue
from orchestrator.pins.registries import Gone
from orchestrator.results import StepResult
from orchestrator.steps import products, provenance
from orchestrator.store.local import Store

T = TypeVar("T")


class Evaluator:
    """`finished` has the steps that made something to keep: all but runs. `failed` has those that failed.

    Each image's provenance goes into `folder`.
    `can_renew` says whether a download that is gone should end all work, so that the lock is resolved again.
    """

    def __init__(
        self,
        store: Store,
        catalogue: Catalogue,
        executor: Executor,
        scheduler: Scheduler,
        folder: Path,
        can_renew: Callable[[Gone], bool],
    ) -> None:
        self.executor = executor
        self.folder = folder
        self.can_renew = can_renew
        self.inputs = Inputs(store, catalogue, lambda node: self._tasks[node].result())
        self.finished: dict[Node[Any], FinishedStep] = {}
        self.failed: dict[Node[Any], StepFailure] = {}
        self._scheduler = scheduler
        self._tasks: dict[Node[Any], asyncio.Task[Any]] = {}
        self._attested: set[str] = set()

    def result(self, node: Node[T]) -> asyncio.Task[T]:
        """All who ask share one outcome, a failure too."""
        if node not in self._tasks:
            self._tasks[node] = asyncio.create_task(self._evaluate(node))
            # When all who asked have been cancelled, asyncio would print the outcome as a lost error.
            self._tasks[node].add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._tasks[node]

    async def prepare(self, node: Node[Any]) -> None:
        """Gets what a step needs, so that starting it later builds and downloads nothing."""
        await self._settle(node)
        if isinstance(node, StepNode):
            await self.executor.prepare(node.job(self.inputs))

    def attest(self, recipe: Recipe) -> None:
        """Writes the provenance of the image and of those that it is built on."""
        known = self.executor.image_records
        for image in recipe.lineage():
            if image.tag in known and image.tag not in self._attested:
                self._attested.add(image.tag)
                name = f"{image.slug}-{image.tag.rpartition(':')[2]}{provenance.SUFFIX}"
                files.write_text(self.folder / "images" / name, provenance.of_image(image, known))

    async def _settle(self, node: Node[Any]) -> None:
        """Waits for all its dependencies. The failure of one is raised when the node asks for it."""
        if pending := [task for task in map(self.result, node.dependencies) if not task.done()]:
            await asyncio.wait(pending)

    async def _evaluate(self, node: Node[Any]) -> Any:
        await self._settle(node)
        if isinstance(node, HostNode):
            return await asyncio.to_thread(node.compute, self.inputs)
        if isinstance(node, DeviceNode):
            return await self._on_device(node)
        assert isinstance(node, StepNode)
        job = node.job(self.inputs)
        try:
            step = await self._resolve(job)
        except StepFailure as failure:
            self.failed[node] = failure
            return node.recover(failure, self.inputs)
        if job.step.kind != "run":
            self.finished[node] = step
        return node.read(step, self.inputs)

    async def _resolve(self, job: Job) -> FinishedStep:
        store = self.inputs.store
        record = await self._scheduler.resolve(job)
        products.check_commit(record, store.blobs, job.commit)
        if job.reusable:
            store.mark_used(record, job.commit, cache.originals(store, job))
            cache.keep_listings(store, job, record)
        if job.step.image:
            recipe = self.inputs.catalogue.by_tag(job.step.image)
            await self.executor.recall(recipe)
            self.attest(recipe)
        return FinishedStep(job, record, cached=record.key not in self._scheduler.executed)

    async def _on_device(self, node: DeviceNode[T]) -> T:
        journal = self._scheduler.journal
        key = digests.of_json(["run", node.label])
        started = time.monotonic()
        with noting_failure(journal, "run", key, node.label):
            result = await asyncio.to_thread(node.run, self.inputs, self.folder)
        seconds = round(time.monotonic() - started, 2)
        journal.append(StepResult(kind="run", key=key, label=node.label, cached=False, seconds=seconds))
        return result
