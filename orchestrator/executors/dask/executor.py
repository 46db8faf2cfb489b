"""The executor that has workers do its steps. Each does its step with a LocalExecutor of its own."""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections import defaultdict
from collections.abc import Awaitable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass

from orchestrator import progress
from orchestrator.devices import locks
from orchestrator.devices.address import DeviceAddress
from orchestrator.devices.bench import Bench
from orchestrator.errors import InfrastructureError, OrchestratorError
from orchestrator.executors.dask import devices, transfer
from orchestrator.executors.dask.cluster import Cluster
from orchestrator.executors.dask.session import WorkerSession
from orchestrator.executors.dask.workers import Worker
from orchestrator.executors.local import LocalExecutor, Machine
from orchestrator.graph.cache import Readable
from orchestrator.graph.model_folder import ModelFolder, holds_only_here
from orchestrator.graph.scheduler import SPARE_THREADS, drive
from orchestrator.graph.slots import Slots
from orchestrator.graph.step import Job, StepFailure
from orchestrator.imaging.recipes import Package, Recipe
from orchestrator.pins.catalogue import Catalogue
from orchestrator.results import StepResult
from orchestrator.store import privacy
from orchestrator.store.records import Record

_ATTEMPTS = 2


@dataclass(frozen=True)
class _Order:
    """An image, and a job to do in it if there is one. The worker downloads `packages` for itself."""

    recipe: Recipe
    packages: tuple[Package, ...]
    job: Job | None
    folder: transfer.Folder | None


@dataclass(frozen=True)
class _Done:
    steps: tuple[StepResult, ...]
    record: Record | None


class ClusterExecutor(LocalExecutor):
    """A native build stays with this host, which asked its Mac for the tools in its key."""

    def __init__(
        self, cluster: Cluster, machine: Machine, catalogue: Catalogue, slots: Slots, journal: list[StepResult]
    ) -> None:
        super().__init__(machine, catalogue, slots, journal)
        self._cluster = cluster
        self._timed_on: dict[str, str] = {}
        self._placer = cluster.placer
        self._timer: Worker | None = None
        self._timed_images: dict[str, Recipe] = {}
        self._lock = threading.Lock()
        self._here = threading.Lock()
        self._packed = functools.cache(functools.partial(transfer.packed, machine.store))
        self._folders: dict[ModelFolder, transfer.Folder] = {}
        self._needed: dict[ModelFolder, set[str]] = defaultdict(set)
        self._delivered: set[tuple[str, str]] = set()

    async def prepare(self, job: Job) -> None:
        if not job.step.image:
            await super().prepare(job)
        elif not job.reusable:
            self._timed_images[job.step.image] = self._catalogue.by_tag(job.step.image)

    def execute(self, job: Job) -> Record:
        if not job.step.image:
            return super().execute(job)
        for _ in range(_ATTEMPTS):
            record = self._execute(job)
            if holds_only_here(record.reads):
                return self._execute_here(job)
            if Readable(self._store, job).still(record.reads):
                return record
            with self._lock:  # The worker's copy of the user's folder is out of date.
                self._folders = {tree: folder for tree, folder in self._folders.items() if tree != job.tree}
        raise InfrastructureError(
            f"{job.label} reads a file that keeps changing, or that workers are not sent",
            f"Run it again. What stays behind is {transfer.LEFT_BEHIND}.",
        )

    def _execute_here(self, job: Job) -> Record:
        """For a model that asks for its files' times, which a worker's copies do not have."""
        progress.notice(f"{job.label} asks for its files' times, so it runs on this machine.")
        local = LocalExecutor(self._machine, self._catalogue, Slots(1), self._journal)
        with self._here:
            drive(lambda: local.prepare(job), SPARE_THREADS)
            return local.execute(job)

    def _execute(self, job: Job) -> Record:
        recipe = self._catalogue.by_tag(job.step.image)
        what = f"{job.step.kind} {job.label}"
        work = functools.partial(self._run_on, what=what, recipe=recipe, job=job)
        if job.reusable:
            record = self._placer.anywhere(what, recipe.architecture, recipe.tag, work)
        else:
            assert self._timer
            self._timed_on[job.label] = self._timer.about.host
            record = work(self._timer)
        assert record
        return record

    def image(self, recipe: Recipe) -> Awaitable[None]:
        """Afterwards some worker has the image. A runner's only holds files, so its own architecture is no matter."""
        what = f"image {recipe.name}"
        work = functools.partial(self._run_on, what=what, recipe=recipe)
        obtain = functools.partial(self._placer.anywhere, what, self._catalogue.host, recipe.tag, work)

        async def obtained() -> None:
            await self._slots.run(obtain)

        return self._images(recipe.key, obtained)

    @contextmanager
    def bench(self, device: DeviceAddress) -> Iterator[Bench]:
        """The device's lock is taken where the device is."""
        with closing(self._cluster.link(device)) as link:
            if isinstance(link, devices.WorkersLink):
                yield Bench(link, device.kind, link.held)
            else:
                yield Bench(link, device.kind)

    def timed_on(self, label: str) -> str:
        return self._timed_on.get(label) or super().timed_on(label)

    def timing(self, in_containers: bool, alone: bool) -> AbstractContextManager[None]:
        return self._timing_on_a_worker() if in_containers else super().timing(in_containers, alone)

    @contextmanager
    def _timing_on_a_worker(self) -> Iterator[None]:
        """All that is timed inside is timed on one worker, with its machine held: the first that can, by name."""
        worker = self._placer.able("a timing", self._catalogue.host, natively=True)[0]
        for recipe in self._timed_images.values():  # No image may be built once the machine is held.
            if (worker.address, recipe.key) not in self._delivered:
                self._run_on(worker, f"image {recipe.name}", recipe)
                self._delivered.add((worker.address, recipe.key))
        with devices.held_on(worker, locks.host_alone):
            self._timer = worker
            yield

    def _run_on(self, worker: Worker, what: str, recipe: Recipe, job: Job | None = None) -> Record | None:
        with progress.activity(f"{what} on {worker.name}"):
            while True:
                order = self._deliver(worker, what, recipe, job)
                try:
                    is_timed = job and not job.reusable
                    done = worker.call(_do, order) if is_timed else worker.step(what.split()[0], _do, order)
                except StepFailure as failure:
                    if self._allow_missed(order, failure.reads or {}):
                        continue
                    transfer.fetch(worker, self._store, [failure.log])
                    failure.remedy += f" It ran on worker {worker.name}."
                    raise
                self._journal.extend(done.steps)
                if not (record := done.record):
                    return None
                if not self._allow_missed(order, record.reads):
                    transfer.fetch(
                        worker, self._store, record.outputs.values(), privacy.public_outputs(record).values()
                    )
                    return record

    def _allow_missed(self, order: _Order, reads: Mapping[str, str]) -> bool:
        """Whether the step used a file that was withheld. If so, workers get that file from now on."""
        if not (order.job and (tree := order.job.tree) and order.folder):
            return False
        if missed := transfer.missed(tree, order.folder, reads):
            progress.notice(f"{order.job.label} reads {', '.join(sorted(missed))}, so workers are sent that too.")
            with self._lock:
                self._needed[tree] |= missed
                self._folders.pop(tree, None)
        return bool(missed)

    def _deliver(self, worker: Worker, what: str, recipe: Recipe, job: Job | None) -> _Order:
        input_files = self._catalogue.input_files
        inputs = job.step.inputs if job else {}
        public = {sha256 for layer in recipe.lineage() for sha256 in layer.context.values()}
        public |= {sha256 for name, sha256 in inputs.items() if privacy.is_public_input(name)}
        named = public | set(inputs.values())
        packages = input_files.packages_among(named)
        input_files.provide(ours := named - {package.sha256 for package in packages}, what)
        transfer.send(worker, self._store, ours & public)
        transfer.send_privately(worker, self._store, ours - public)
        self._deliver_commits(worker, job.step.sources.values() if job else ())
        if not (job and job.tree):
            return _Order(recipe, packages, job, None)
        with self._lock:
            if job.tree not in self._folders:
                self._folders[job.tree] = transfer.folder_of(job.tree, self._needed[job.tree])
            folder = self._folders[job.tree]
        if (worker.address, folder.key) not in self._delivered:
            transfer.send_files(worker, {sha256: job.tree.root / name for name, (sha256, _) in folder.files.items()})
            self._delivered.add((worker.address, folder.key))
        return _Order(recipe, packages, job, folder)

    def _deliver_commits(self, worker: Worker, commits: Collection[str]) -> None:
        for commit in commits:
            if (worker.address, commit) not in self._delivered and not worker.call(transfer.has_commit, commit):
                with self._lock:
                    pack, tree = self._packed(commit)
                transfer.send_privately(worker, self._store, [pack])
                worker.call(transfer.unpack, commit, pack, tree)
            self._delivered.add((worker.address, commit))


def _do(session: WorkerSession, order: _Order) -> _Done:
    """On a worker. It takes no lock on the step, which the client holds: the two may share a store."""
    job = order.job
    journal: list[StepResult] = []
    session.catalogue.add(order.recipe)
    for package in order.packages:
        session.catalogue.input_files.package(package)
    if job and job.tree and order.folder:
        job = dataclasses.replace(job, tree=transfer.lay_out(session, order.folder))

    async def main() -> Record | None:
        executor = LocalExecutor(session.machine, session.catalogue, slots := Slots(session.threads), journal)
        if job is None:
            await executor.image(order.recipe)
            return None
        await executor.prepare(job)
        return await slots.run(lambda: executor.execute(job))

    try:
        record = session.drive(main)
    except OrchestratorError as error:
        if job and job.tree and order.job and order.job.tree:  # The user knows the folder by its own name.
            error.remedy = error.remedy.replace(str(job.tree.root), str(order.job.tree.root))
        raise
    if job and record and job.reusable:
        session.store.keep(record)  # The client shares it, once it knows that the files read were its own.
        if remote := session.store.remote:
            for upload in [remote.offer_blob(blob.sha256) for blob in privacy.public_outputs(record).values()]:
                upload.result()
    return _Done(tuple(journal), record)
