"""Chooses a worker for each step. Dask would let a task that no worker suits wait for ever, so it is not left to."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from orchestrator import cancellation, progress
from orchestrator.errors import InfrastructureError
from orchestrator.workflows.cluster.workers import Lost, Worker, Workers

T = TypeVar("T")

_ATTEMPTS = 3  # A step that takes each worker down with it must not take them all.
_RESTART_SECONDS = 20  # For which a worker that has died may still be replaced.


class Placer:
    def __init__(self, workers: Workers) -> None:
        self.workers = workers
        self._lock = threading.Lock()

    def able(self, what: str, architecture: str, natively: bool = False) -> list[Worker]:
        """By name. Raises if there is none."""
        workers = self.workers

        def suits(worker: Worker) -> bool:
            return architecture in worker.about.architectures and not (natively and worker.about.native != architecture)

        while workers.is_connected and not (found := [*filter(suits, workers.living)]):
            lost = [each.lost_at for each in workers.everyone if suits(each) and each.lost_at]
            if not lost or time.monotonic() > max(lost) + _RESTART_SECONDS:
                raise InfrastructureError(
                    f"no worker can run {what}, which needs {'native ' * natively}{architecture}: {self._roll_call()}",
                    "Start `dask worker` on such a machine. One whose engine emulates it says so with "
                    "`--resources amd64=1,arm64=1`.",
                )
            cancellation.sleep(0.2)
        if not workers.is_connected:
            raise InfrastructureError("the cluster's scheduler was lost", "Finished steps are kept: run it again.")
        return found

    def anywhere(self, what: str, architecture: str, image: str, work: Callable[[Worker], T]) -> T:
        """If its worker is lost, the work starts again on another."""
        for _ in range(_ATTEMPTS):
            try:
                with self._claimed(what, architecture, image) as worker:
                    return work(worker)
            except Lost as lost:
                progress.notice(f"The {what} starts again, since {lost.message}.")
        raise InfrastructureError(f"{_ATTEMPTS} workers were lost during the {what}", "See whether they lack memory.")

    @contextmanager
    def _claimed(self, what: str, architecture: str, image: str) -> Iterator[Worker]:
        """One with a free thread, and among those one that has the image already."""

        def burden(worker: Worker) -> tuple[int, bool, float]:
            share = worker.load / worker.about.threads
            return int(share), image not in worker.images, share

        able = self.able(f"the {what}", architecture)
        with self._lock:
            worker = min(able, key=burden)
            worker.load += 1
            worker.images.add(image)
        try:
            yield worker
        finally:
            with self._lock:
                worker.load -= 1

    def _roll_call(self) -> str:
        said = [
            f"{each.name} "
            + ("was lost" if each.lost_at else f"runs {' and '.join(each.about.architectures) or 'no image'}")
            + (f" ({each.about.lack})" if each.about.lack else "")
            for each in self.workers.everyone
        ]
        return "; ".join([*said, *(f"{at} is left out" for at in self.workers.unfit)]) or "the cluster has no workers"
