"""Progress, through one context-local listener, so that no function carries a logger."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from orchestrator.urls import without_secrets


@dataclass(eq=False)
class Activity:
    """Something that takes time. Its owner updates the fields and a listener reads them."""

    label: str
    total_bytes: int | None = None
    done_bytes: int = 0
    failed: bool = False
    started: float = field(default_factory=time.monotonic)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started


class Listener:
    """Is told what happens, from any thread. This one stays silent."""

    def started(self, activity: Activity) -> None: ...

    def finished(self, activity: Activity) -> None: ...

    def notice(self, text: str) -> None: ...


_SILENT = Listener()
_listener: ContextVar[Listener] = ContextVar("listener", default=_SILENT)


@contextmanager
def reported_to(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def quietly() -> Iterator[None]:
    """For work that repeats many times inside one activity. Its notices are still heard."""
    quiet = Listener()
    quiet.notice = _listener.get().notice  # type: ignore[method-assign]
    with reported_to(quiet):
        yield


@contextmanager
def activity(label: str, total_bytes: int | None = None) -> Iterator[Activity]:
    listener = _listener.get()
    current = Activity(without_secrets(label), total_bytes)
    listener.started(current)
    try:
        yield current
    except BaseException:
        current.failed = True
        raise
    finally:
        listener.finished(current)


def notice(text: str) -> None:
    """Say something that the user must not miss."""
    _listener.get().notice(without_secrets(text))
