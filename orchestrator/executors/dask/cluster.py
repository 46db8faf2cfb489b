"""A cluster as one run of a matrix uses it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from orchestrator import progress
from orchestrator.devices.bench import Bench
from orchestrator.devices.link import Link
from orchestrator.evaluate.presence import THIS_MAC, Place
from orchestrator.evaluate.project import Workspace
from orchestrator.executors.dask import devices, workers
from orchestrator.executors.dask.executor import ClusterExecutor
from orchestrator.executors.dask.workers import Placer, Worker
from orchestrator.graph.scheduler import Slots
from orchestrator.imaging.contents import MACHINES, Architecture, host_architecture
from orchestrator.plan import validation
from orchestrator.plan.selection import Selection
from orchestrator.results import StepResult
from orchestrator.store.address import CacheAddress


class Cluster:
    executor: ClusterExecutor

    def __init__(self, placer: Placer) -> None:
        self._placer = placer
        self._holders: dict[Place, Worker] = {}

    @property
    def threads(self) -> int:
        return max(1, sum(each.about.threads for each in self._placer.workers.living if each.about.architectures))

    def plan(self, select: Callable[[Architecture], Selection]) -> Selection:
        """For this host's architecture if a worker has it and the manifest allows, and else for the workers' own."""
        living, own = [each.about for each in self._placer.workers.living], host_architecture()
        there = [
            name for name in MACHINES if any(name == each.native and name in each.architectures for each in living)
        ]
        first, *others = sorted(there, key=lambda name: name != own) or [own]
        try:
            return select(first)
        except validation.Elsewhere:
            if not others:
                raise
            return select(others[0])

    def adopt(self, workspace: Workspace) -> None:
        """Its steps are then executed here. A cell that needs an image which no worker runs is refused at once."""
        workspace.cluster = self
        if workspace.selection.setups:  # Before the lock is resolved for nothing.
            self._placer.able("this matrix", workspace.host)
        workspace.renewing(workspace.requirements, lambda: None)
        for setup in workspace.selection.distinct:
            for requirement in [] if setup.experiment.optional else workspace.requirements([setup]):
                if requirement.image:
                    self._placer.able(f"the image {requirement.image} of {setup.cell.id}", requirement.architecture)

    def start(self, workspace: Workspace, slots: Slots, journal: list[StepResult]) -> ClusterExecutor:
        self.executor = ClusterExecutor(self._placer, workspace, slots, journal)
        return self.executor

    def link(self, place: Place) -> Link:
        if place == THIS_MAC:
            return place.link()
        if place not in self._holders or self._holders[place].lost_at:
            self._holders[place] = devices.holder(self._placer.workers.living, place)
        return devices.WorkersLink(self._holders[place], place)

    @staticmethod
    def bench(link: Link, kind: str) -> Bench:
        """The device's lock is taken where the device is."""
        return Bench(link, kind, link.held) if isinstance(link, devices.WorkersLink) else Bench(link, kind)


@contextmanager
def joined(address: str, cache: CacheAddress | None) -> Iterator[Cluster]:
    with workers.connected(address, cache) as connected:
        if cache is None or cache.read_only:
            progress.notice("With no --cache to write to, all files go through Dask's scheduler, which is slower.")
        yield Cluster(Placer(connected))
