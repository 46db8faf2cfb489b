"""Where a job runs: in a container here, natively on a Mac, or on a Dask worker."""

from __future__ import annotations

from collections.abc import Awaitable, Mapping
from contextlib import AbstractContextManager
from typing import Protocol

from orchestrator.devices.address import DeviceAddress
from orchestrator.devices.bench import Bench
from orchestrator.graph.scheduler import StepExecutor
from orchestrator.imaging.recipes import Recipe
from orchestrator.store.records import Record


class Executor(StepExecutor, Protocol):
    @property
    def image_records(self) -> Mapping[str, Record]:
        """Of the images met so far, by tag."""

    def image(self, recipe: Recipe) -> Awaitable[None]:
        """Afterwards an engine has the image."""

    async def recall(self, recipe: Recipe) -> bool:
        """Whether the image was ever built, by the word of the store or its cache alone. If so it counts as used."""

    def bench(self, device: DeviceAddress) -> AbstractContextManager[Bench]:
        """Connects to the device."""

    def timing(self, in_containers: bool, alone: bool) -> AbstractContextManager[None]:
        """Holds the machine for timings in containers, or for native ones on this host. If `alone`, no build runs."""

    def timed_on(self, label: str) -> str:
        """The name of the host on which the job with this label was timed."""
