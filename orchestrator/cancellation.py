"""Ctrl-C reaches only the main thread. This carries it to the threads that block on containers."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")


class Cancelled(BaseException):
    """The work was cancelled. Like KeyboardInterrupt, it is nobody's failure."""


class _Scope:
    def __init__(self) -> None:
        self.event = threading.Event()
        self.stoppers: list[Callable[[], object]] = []

    def cancel(self) -> None:
        self.event.set()
        for stop in list(self.stoppers):
            with suppress(Exception):  # What it would stop may have just ended.
                stop()


_NEVER = _Scope()
_scope: ContextVar[_Scope] = ContextVar("cancellation", default=_NEVER)


@contextmanager
def scope() -> Iterator[Callable[[], None]]:
    """Yields a function that cancels all work that inherits this context."""
    current = _Scope()
    token = _scope.set(current)
    try:
        yield current.cancel
    finally:
        _scope.reset(token)


def check() -> None:
    sleep(0)


def sleep(seconds: float) -> None:
    if _scope.get().event.wait(seconds):
        raise Cancelled


def abandonable(call: Callable[[], T]) -> T:
    """For a blocking call that nothing can end. If the work is cancelled, it is left to a daemon thread."""
    outcome: Future[T] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    over = threading.Event()
    outcome.add_done_callback(lambda _: over.set())
    threading.Thread(target=work, daemon=True).start()
    with stopped_by(over.set):
        over.wait()
    return outcome.result()


@contextmanager
def stopped_by(stop: Callable[[], object]) -> Iterator[None]:
    """Wraps a blocking call that `stop` can end from another thread."""
    current = _scope.get()
    current.stoppers.append(stop)
    try:
        check()
        yield
    finally:
        current.stoppers.remove(stop)
        check()
