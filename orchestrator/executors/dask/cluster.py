"""A cluster as one run of a matrix uses it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator import progress
from orchestrator.devices.address import DeviceAddress
from orchestrator.devices.link import Link
from orchestrator.executors.dask import devices, workers
from orchestrator.executors.dask.workers import Placer, Worker
from orchestrator.imaging.contents import MACHINES, Architecture, host_architecture
from orchestrator.store.address import CacheAddress


class Cluster:
    def __init__(self, placer: Placer) -> None:
        self.placer = placer
        self._holders: dict[DeviceAddress, Worker] = {}

    @property
    def threads(self) -> int:
        return max(1, sum(worker.about.threads for worker in self.placer.workers.living if worker.about.architectures))

    @property
    def architectures(self) -> list[Architecture]:
        """Those that a worker runs natively, this host's first. With no such worker, this host's."""
        living = [worker.about for worker in self.placer.workers.living]
        native = {about.native for about in living if about.native in about.architectures}
        own = host_architecture()
        return sorted((name for name in MACHINES if name in native), key=lambda name: name != own) or [own]

    def link(self, device: DeviceAddress) -> Link:
        """Through the first worker that reaches it."""
        if device.is_this_host:
            return device.link()
        if device not in self._holders or self._holders[device].lost_at:
            self._holders[device] = devices.holder(self.placer.workers.living, device)
        return devices.WorkersLink(self._holders[device], device)


@contextmanager
def joined(address: str, cache: CacheAddress | None) -> Iterator[Cluster]:
    with workers.connected(address, cache) as connected:
        if cache is None or cache.read_only:
            progress.notice("With no --cache to write to, all files go through Dask's scheduler, which is slower.")
        yield Cluster(Placer(connected))
