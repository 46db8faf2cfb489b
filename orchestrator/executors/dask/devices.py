"""A device that a worker reaches, and locks that are held on a worker, for use from here."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from orchestrator import cancellation, files
from orchestrator.devices import locks, probes
from orchestrator.devices.address import DeviceAddress
from orchestrator.devices.bench import retrying
from orchestrator.devices.link import Absent, Completed, Link
from orchestrator.errors import InfrastructureError
from orchestrator.executors.dask import transfer
from orchestrator.executors.dask.session import WorkerSession
from orchestrator.executors.dask.workers import Lost, Worker
from orchestrator.store.blobs import Blob


class WorkersLink:
    """A Link whose every call is made by the worker's own link to the device."""

    def __init__(self, worker: Worker, device: DeviceAddress) -> None:
        self._worker = worker
        self._key = secrets.token_hex(8)
        self.name = worker.call(_open, self._key, device)

    def run(
        self, command: Sequence[str], *, timeout: float, folder: str | None = None, environment: Mapping[str, str] = {}
    ) -> Completed:
        return self._worker.call(_run, self._key, command, timeout, folder, environment)

    def push(self, local: Path, remote: str, sha256: str) -> None:
        transfer.send_files(self._worker, {sha256: local})
        self._worker.call(_push, self._key, remote, sha256)

    def pull(self, remote: str, local: Path) -> None:
        blob = self._worker.call(_pull, self._key, remote)
        with files.replacing(local) as partial, partial.open("wb") as file:
            file.writelines(transfer.download(self._worker, blob.sha256, blob.size))

    def workspace(self) -> str:
        return self._worker.call(_workspace, self._key)

    def close(self) -> None:
        _release(self._worker, self._key)

    def held(self, fingerprint: str, name: str) -> AbstractContextManager[None]:
        return held_on(self._worker, locks.held, fingerprint, name)


def holder(workers: Sequence[Worker], device: DeviceAddress) -> Worker:
    """The first that reaches the device. If none does, the most telling of their reasons is raised."""
    refusals: list[InfrastructureError] = []
    for worker in workers:
        try:
            worker.call(_reach, device)
            return worker
        except InfrastructureError as error:
            refusals.append(error)
    why = min(refusals, key=lambda refusal: isinstance(refusal, Absent), default=Absent("there are none", "Start one."))
    raise Absent(f"no worker reaches {device.name or 'a phone'}: {why.message}", why.remedy)


@contextmanager
def held_on(worker: Worker, lock: Callable[..., AbstractContextManager[None]], *arguments: str) -> Iterator[None]:
    """Holds one of the locks of devices/locks.py on the worker's machine."""
    worker.call(_hold, key := secrets.token_hex(8), lock, arguments)
    try:
        yield
    finally:
        _release(worker, key)


def _release(worker: Worker, key: str) -> None:
    with suppress(Lost, cancellation.Cancelled):  # The end of its session lets go of everything.
        worker.call(_leave, key)


def _enter(session: WorkerSession, key: str, context: AbstractContextManager[Any]) -> Any:
    stack = ExitStack()
    session.held[key] = stack, stack.enter_context(context)
    return session.held[key][1]


def _leave(session: WorkerSession, key: str) -> None:
    session.held.pop(key)[0].close()


def _hold(
    session: WorkerSession, key: str, lock: Callable[..., AbstractContextManager[None]], names: Sequence[str]
) -> None:
    _enter(session, key, lock(*names))


def _reach(session: WorkerSession, device: DeviceAddress) -> None:
    with closing(device.link()) as link:
        retrying(lambda: probes.identify(link, device.kind))


def _open(session: WorkerSession, key: str, device: DeviceAddress) -> str:
    link: Link = _enter(session, key, closing(device.link()))
    return link.name


def _link(session: WorkerSession, key: str) -> Link:
    link: Link = session.held[key][1]
    return link


def _run(
    session: WorkerSession,
    key: str,
    command: Sequence[str],
    timeout: float,
    folder: str | None,
    variables: Mapping[str, str],
) -> Completed:
    return _link(session, key).run(command, timeout=timeout, folder=folder, environment=variables)


def _push(session: WorkerSession, key: str, remote: str, sha256: str) -> None:
    _link(session, key).push(session.store.blobs.path(sha256), remote, sha256)


def _pull(session: WorkerSession, key: str, remote: str) -> Blob:
    with session.store.scratch() as scratch:
        _link(session, key).pull(remote, scratch / "file")
        return session.store.blobs.add_file(scratch / "file")


def _workspace(session: WorkerSession, key: str) -> str:
    return _link(session, key).workspace()
