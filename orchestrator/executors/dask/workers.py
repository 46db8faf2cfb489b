"""The connection to a Dask scheduler, and calls to the sessions on its workers."""

from __future__ import annotations

import contextvars
import logging
import pickle
import re
import secrets
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from orchestrator import cancellation, progress
from orchestrator.errors import InfrastructureError, InputError
from orchestrator.executors.dask import session
from orchestrator.executors.dask.session import About, WorkerSession
from orchestrator.store.address import CacheAddress

T = TypeVar("T")
P = ParamSpec("P")

_CONNECT_SECONDS = 10
_POLL_SECONDS = 0.5
_CLOSE_SECONDS = 30


_ATTEMPTS = 3  # A step that takes each worker down with it must not take them all.
_RESTART_SECONDS = 20  # For which a worker that has died may still be replaced.


class Lost(InfrastructureError):
    """The worker is gone, or the scheduler is."""


class Worker:
    """`load` and `images` are kept by whoever places steps on it."""

    def __init__(self, client: Any, address: str, lease: Any, about: About) -> None:
        self.address = address
        self.about = about
        self.name = about.name
        self.lost_at: float | None = None
        self.load = 0
        self.images: set[str] = set()
        self._client = client
        self._lease = lease

    def call(self, function: Callable[Concatenate[WorkerSession, P], T], *arguments: P.args, **_: P.kwargs) -> T:
        """Calls `function` there, at once. It raises what the function does, or Lost."""
        call = (session.call_now, self._lease.key, pickle.dumps((function, arguments)))
        return cast(T, self._answer(lambda: self._client.run(*call, workers=[self.address])[self.address]))

    def step(
        self, name: str, function: Callable[Concatenate[WorkerSession, P], T], *arguments: P.args, **_: P.kwargs
    ) -> T:
        """The same, on one of its threads, when one is free. Dask's dashboard shows it under `name`."""
        call = (session.call_queued, self._lease.key, pickle.dumps((function, arguments)))
        tasks = []

        def submit() -> Any:
            tasks.append(self._client.submit(*call, key=f"{name}-{secrets.token_hex(16)}", workers=[self.address]))
            return tasks[0].result()

        try:
            return cast(T, self._answer(submit))
        finally:
            for task in tasks:  # Dask would keep it for a worker that never comes back.
                task.release()

    def give_up(self) -> None:
        """If it still lives, its session ends too."""
        if self.lost_at is None:
            self.lost_at = time.monotonic()
            self._lease.release()

    def end(self) -> None:
        if self.lost_at is None:
            self._client.run(session.end, self._lease.key, workers=[self.address], on_error="ignore")

    def _answer(self, call: Callable[[], Any]) -> Any:
        from distributed import KilledWorker

        outcome = _in_background(call)
        pickled = b""
        while self.lost_at is None and not wait([outcome], 0.1).done:
            cancellation.check()
        try:
            pickled = outcome.result(0)
        except (OSError, CancelledError, KilledWorker):  # TimeoutError is an OSError.
            pass
        except Exception as error:
            if self.lost_at is None and self._client.status == "running":
                raise InfrastructureError(f"worker {self.name} failed: {error!r}", "See its log.") from error
        if not pickled:
            self.give_up()
            raise Lost(f"worker {self.name} was lost", "See its log, and run the same command again.")
        reply: session.Reply = pickle.loads(pickled)
        for text in reply.notices:
            progress.notice(f"On worker {self.name}: {text}")
        return reply.result()


class Workers:
    """Those that take part, as they come and go. `unfit` says why the others do not."""

    def __init__(self, client: Any, cache: CacheAddress | None) -> None:
        self.unfit: dict[str, str] = {}
        self.is_connected = True
        self._client = client
        self._cache = cache
        self._known: dict[str, Worker] = {}
        self._handshakes: dict[str, Future[None]] = {}
        self._over = threading.Event()

    @property
    def everyone(self) -> list[Worker]:
        """By name, the lost ones too."""
        return sorted(self._known.copy().values(), key=lambda worker: worker.name)

    @property
    def living(self) -> list[Worker]:
        return [worker for worker in self.everyone if worker.lost_at is None]

    def start(self) -> None:
        """Returns once each worker that is there now has answered or gone."""
        self._refresh()
        handshakes = dict(self._handshakes)
        _in_background(self._watch)
        while self.is_connected and any(
            not handshake.done() for at, handshake in handshakes.items() if at in self._present
        ):
            cancellation.sleep(0.05)

    def stop(self) -> None:
        self._over.set()
        wait([_in_background(worker.end) for worker in self.living if self.is_connected], _CLOSE_SECONDS)

    def _watch(self) -> None:
        while self.is_connected and not self._over.wait(_POLL_SECONDS):
            self._refresh()

    def _refresh(self) -> None:
        self._present: set[str]
        try:
            self._present = set(self._client.nthreads(callback_timeout=_CONNECT_SECONDS * 6))
        except Exception:  # Dask has no one class for a scheduler that has gone.
            self._present = set()
            self.is_connected = False
        for worker in self.living:
            if worker.address not in self._present:
                worker.give_up()
        # One that is restarted on a fixed port comes back under the same address.
        self._handshakes = {
            address: handshake for address, handshake in self._handshakes.items() if address in self._present
        }
        for address in self._present - self._handshakes.keys():
            self._handshakes[address] = _in_background(self._begin_session, address)

    def _begin_session(self, address: str) -> None:
        client = self._client
        try:
            lease = client.scatter("lease", workers=[address], hash=False, timeout=_CONNECT_SECONDS)
            about = client.run(session.begin, lease.key, session.fingerprint(), self._cache, workers=[address])[address]
        except ImportError:
            about = "it does not have this version of orchestrator"
        except Exception as error:
            about = f"it does not answer ({error!r})"
        if isinstance(about, About):
            self._known[address] = Worker(client, address, lease, about)
        elif not self._over.is_set():
            self.unfit[address] = about
            progress.notice(f"The worker at {address} is left out: {about}.")


@contextmanager
def connected(address: str, cache: CacheAddress | None) -> Iterator[Workers]:
    """`address` is the scheduler's, or the file in which it wrote that."""
    where = _where(address)
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "--cluster needs Dask, which is not installed", "Install orchestrator's extra `cluster`."
        ) from None
    with _without_dask_logs():
        try:
            with progress.activity(f"connect to the cluster at {address}"):
                client = Client(**where, timeout=_CONNECT_SECONDS, set_as_default=False, name="orchestrator")
        except (OSError, ImportError, ValueError, TypeError, KeyError) as error:
            raise InfrastructureError(
                f"no Dask scheduler answers at {address}: {error}",
                "Start one with `dask scheduler`, and give the address that it prints.",
            ) from error
        workers = Workers(client, cache)
        try:
            workers.start()
            yield workers
        finally:
            workers.stop()
            with suppress(OSError):
                client.close(timeout=_CONNECT_SECONDS)


def _where(address: str) -> dict[str, str]:
    found = re.fullmatch(r"((tcp|tls|wss?)://)?([\w.-]+|\[[0-9a-fA-F:]+\]):(\d{1,5})/?", address.strip(), re.ASCII)
    if found and 0 < int(found[4]) < 65536:
        return {"address": found[0].rstrip("/")}
    if "://" not in address and address and Path(address).is_file():
        return {"scheduler_file": address}
    raise InputError("--cluster names no scheduler", "Write tcp://HOST:PORT or tls://HOST:PORT, or a scheduler file.")


@contextmanager
def _without_dask_logs() -> Iterator[None]:
    """Dask logs a traceback for each connection that breaks. We say in a line what came of it."""
    loggers = {
        logger: logger.level for logger in map(logging.getLogger, ("distributed", "distributed.client", "tornado"))
    }
    for logger in loggers:
        logger.setLevel(logging.CRITICAL + 1)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"distributed\.")
            yield
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)


def _in_background(work: Callable[..., T], *arguments: object) -> Future[T]:
    """On a daemon thread, since a call to a machine that has frozen may never return."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work(*arguments))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return outcome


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
            lost = [worker.lost_at for worker in workers.everyone if suits(worker) and worker.lost_at]
            if not lost or time.monotonic() > max(lost) + _RESTART_SECONDS:
                raise InfrastructureError(
                    f"no worker can run {what}, which needs {'native ' * natively}{architecture}: "
                    f"{self._describe_workers()}",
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

        def rank(worker: Worker) -> tuple[int, bool, float]:
            share = worker.load / worker.about.threads
            return int(share), image not in worker.images, share

        able = self.able(f"the {what}", architecture)
        with self._lock:
            worker = min(able, key=rank)
            worker.load += 1
            worker.images.add(image)
        try:
            yield worker
        finally:
            with self._lock:
                worker.load -= 1

    def _describe_workers(self) -> str:
        states = [
            f"{worker.name} "
            + ("was lost" if worker.lost_at else f"runs {' and '.join(worker.about.architectures) or 'no image'}")
            + (f" ({worker.about.lack})" if worker.about.lack else "")
            for worker in self.workers.everyone
        ]
        return "; ".join([*states, *(f"{at} is left out" for at in self.workers.unfit)]) or "the cluster has no workers"
