"""Ctrl-C reaches only the main thread. This carries it to the threads that block on containers."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar


class Cancelled(BaseException):
    """The work was called off. Like KeyboardInterrupt, it is nobody's failure."""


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
    """Yields a function that calls off all work that inherits this context."""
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
