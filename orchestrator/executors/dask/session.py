"""What a worker keeps for one run: its own store and engine, and the locks and links that the run holds there.

Dask never stops a task that has started. So a session watches a value that its client keeps on the worker, and calls
off all its work once that is gone, which the scheduler sees to however the client ends.
"""

from __future__ import annotations

import asyncio
import contextvars
import functools
import pickle
import threading
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from orchestrator import cancellation, digests, places, progress
from orchestrator.devices.address import this_host
from orchestrator.errors import InfrastructureError, OrchestratorError, from_os_error
from orchestrator.executors.local import open_machine
from orchestrator.graph.scheduler import SPARE_THREADS, drive
from orchestrator.imaging.contents import MACHINES, host_architecture
from orchestrator.resolver import Resolver
from orchestrator.store.address import CacheAddress

T = TypeVar("T")

_WATCH_SECONDS = 0.5
_sessions: dict[str, WorkerSession] = {}


@dataclass(frozen=True, kw_only=True)
class About:
    """`architectures` are those of the images that it runs. With none, `lack` says why."""

    name: str
    host: str
    threads: int
    native: str
    architectures: tuple[str, ...]
    lack: str | None


@dataclass(frozen=True)
class Reply:
    """An error travels as its class and its fields, since pickle would call it with the wrong arguments."""

    value: Any = None
    error: tuple[type[OrchestratorError], dict[str, Any]] | None = None
    notices: tuple[str, ...] = ()

    def result(self) -> Any:
        if self.error is None:
            return self.value
        kind, fields = self.error
        error = kind.__new__(kind, fields["message"])
        vars(error).update(fields)
        raise error


class WorkerSession:
    def __init__(self, threads: int, cache: CacheAddress | None) -> None:
        self.threads = threads
        self.held: dict[str, tuple[ExitStack, Any]] = {}
        self._calls = 0
        self._idle = threading.Condition()
        self._closed = threading.Event()
        with cancellation.scope() as self._cancel:
            self._context = contextvars.copy_context()
        with ExitStack() as stack:
            self.machine = stack.enter_context(open_machine(cache))
            self.store = self.machine.store
            self.scratch = stack.enter_context(self.store.scratch())
            # It resolves nothing: each step comes with its recipe, which names its downloads by hash.
            lock = self.scratch / "none.lock"
            self.catalogue = Resolver(host_architecture(), lock, self.store, self.machine.engine, True, False).catalogue
            self._stack = stack.pop_all()

    def call(self, payload: bytes) -> Reply | None:
        """None if the session ended first."""
        with self._idle:
            if self._closed.is_set():
                return None
            self._calls += 1
        try:
            return self._context.copy().run(self._reply, payload)
        except (cancellation.Cancelled, asyncio.CancelledError):
            return None
        finally:
            with self._idle:
                self._calls -= 1
                self._idle.notify_all()

    def drive(self, main: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """As `drive` does, but it is the session's end that calls the work off."""
        stoppers: list[Callable[[], object]] = []

        async def stoppable() -> T:
            loop = asyncio.get_running_loop()
            task = asyncio.current_task()
            assert task
            stoppers.append(lambda: loop.call_soon_threadsafe(task.cancel))
            if self._closed.is_set():
                raise cancellation.Cancelled
            return await main()

        with cancellation.stopped_by(lambda: [stop() for stop in stoppers]):
            return drive(stoppable, self.threads + SPARE_THREADS)

    def close(self) -> None:
        """Returns once its containers are gone and its locks are free."""
        with self._idle:
            self._closed.set()
            self._cancel()
            self._idle.wait_for(lambda: not self._calls)
            with self._stack:
                while self.held:
                    self._stack.push(self.held.popitem()[1][0])

    def watch(self, is_leased: Callable[[], bool]) -> None:
        while is_leased() and not self._closed.wait(_WATCH_SECONDS):
            pass

    def _reply(self, payload: bytes) -> Reply:
        notices: list[str] = []
        listener = progress.Listener()
        listener.notice = notices.append  # type: ignore[method-assign, assignment]
        function, arguments = pickle.loads(payload)
        error: OrchestratorError
        try:
            with progress.reported_to(listener):
                return Reply(function(self, *arguments), notices=tuple(notices))
        except OrchestratorError as known:
            error = known
        except OSError as unexpected:
            error = from_os_error(unexpected)
        return Reply(error=(type(error), vars(error)), notices=tuple(notices))


async def begin(lease: str, code: str, cache: CacheAddress | None, dask_worker: Any) -> About | str:
    """Or why this worker cannot take part. `lease` is the key of the value that the client keeps here."""

    def is_leased() -> bool:
        """A worker that has lost its scheduler keeps its values while it waits half a minute for its tasks."""
        return lease in dask_worker.data and dask_worker.status.name not in ("closing", "closed")

    def work() -> About | str:
        if code != fingerprint():
            return "it has another version of orchestrator"
        try:
            session = _sessions[lease] = WorkerSession(dask_worker.state.nthreads, cache)
        except (OrchestratorError, OSError) as error:
            return str(error)
        threading.Thread(target=_close_when_released, args=(lease, is_leased), daemon=True).start()
        declared = [name for name in MACHINES if name in dask_worker.state.total_resources]
        lack = None
        try:
            session.machine.engine()
        except InfrastructureError as error:
            lack = error.message
        return About(
            name=str(dask_worker.name),
            host=this_host(),
            threads=session.threads,
            native=session.catalogue.host,
            architectures=() if lack else tuple(declared or [session.catalogue.host]),
            lack=lack,
        )

    return await asyncio.to_thread(work)


def call_queued(lease: str, payload: bytes) -> bytes:
    """A task of Dask's, which waits its turn among those of other clients. Empty if there is no such session."""
    session = _sessions.get(lease)
    return pickle.dumps(reply) if session and (reply := session.call(payload)) else b""


async def call_now(lease: str, payload: bytes) -> bytes:
    """As `call_queued`, but at once. A run that holds a lock must never queue behind one that waits for it."""
    return await asyncio.to_thread(call_queued, lease, payload)


async def end(lease: str) -> None:
    if session := _sessions.get(lease):
        await asyncio.to_thread(session.close)


@functools.cache
def fingerprint() -> str:
    """Of our own code. A worker with other code could store other outputs under the same key."""
    package = Path(places.__file__).parent
    return digests.of_json({str(path.relative_to(package)): digests.of_file(path) for path in package.rglob("*.py")})


def _close_when_released(lease: str, is_leased: Callable[[], bool]) -> None:
    _sessions[lease].watch(is_leased)
    with suppress(OrchestratorError, OSError):  # There is nobody left to tell.
        _sessions.pop(lease).close()
