"""Progress on standard error: live in a terminal, plain lines in a pipe, and folded in CI."""

from __future__ import annotations

import itertools
import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

from orchestrator import progress
from orchestrator.progress import Activity
from orchestrator.report.text import printable, reader_may_leave, size

if TYPE_CHECKING:
    from rich.console import RenderableType


class CiService(Protocol):
    """How a CI service folds part of a log."""

    def start(self, title: str) -> str: ...

    def end(self) -> str: ...


class GitHub:
    def start(self, title: str) -> str:
        return f"::group::{_data(title)}"

    def end(self) -> str:
        return "::endgroup::"

    def error(self, title: str, text: str) -> str:
        return f"::error title={title}::{_data(text)}"


class GitLab:
    _numbers = itertools.count(1)

    def start(self, title: str) -> str:
        self._name = f"orchestrator_{os.getpid()}_{next(self._numbers)}"
        header = " ".join(printable(title).splitlines())
        return f"\x1b[0Ksection_start:{time.time():.0f}:{self._name}[collapsed=true]\r\x1b[0K{header}"

    def end(self) -> str:
        return f"\x1b[0Ksection_end:{time.time():.0f}:{self._name}\r\x1b[0K"


def ci_service() -> CiService | None:
    if os.environ.get("GITHUB_ACTIONS") == "true":
        return GitHub()
    return GitLab() if os.environ.get("GITLAB_CI") == "true" else None


def inert(text: str) -> str:
    """GitHub obeys commands in whatever a job prints, and a model's messages and logs are printed."""
    if not isinstance(ci_service(), GitHub):
        return text
    return re.sub(r"(?m)^([^\S\n]*):(?=:)", r"\1: ", text).replace("##[", "## [")


def _data(text: str) -> str:
    return printable(text).replace("%", "%25").replace("\n", "%0A")


def _finished(activity: Activity) -> str:
    amount = f"{size(activity.done_bytes)}, " if activity.done_bytes else ""
    return f"{'failed' if activity.failed else 'done':6} {printable(activity.label)} ({amount}{activity.seconds:.1f} s)"


class _Lines(progress.Listener):
    def __init__(self) -> None:
        self._lock = threading.Lock()

    def started(self, activity: Activity) -> None:
        self._say(f"start  {printable(activity.label)}")

    def finished(self, activity: Activity) -> None:
        self._say(_finished(activity))

    def notice(self, text: str) -> None:
        self._say(f"note   {printable(text)}")

    def _say(self, line: str) -> None:
        with self._lock:
            _print(line)


class _Folded(_Lines):
    """Steps run side by side, so they share a fold. It ends for a notice, which must be seen, and for the answer."""

    def __init__(self, service: CiService) -> None:
        super().__init__()
        self._service = service
        self._is_open = False

    def notice(self, text: str) -> None:
        self.unfold(inert(f"note   {printable(text)}"))

    def unfold(self, *lines: str) -> None:
        with self._lock:
            _print(*([self._service.end()] if self._is_open else []), *lines)
            self._is_open = False

    def _say(self, line: str) -> None:
        with self._lock:
            _print(*([] if self._is_open else [self._service.start("Steps")]), inert(line))
            self._is_open = True


def _print(*lines: str) -> None:
    with reader_may_leave(sys.stderr):
        for line in lines:
            print(line, file=sys.stderr, flush=True)


class _Live(progress.Listener):
    """What is under way stays at the bottom, and what is over scrolls away above it."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner

        self._active: list[Activity] = []
        self._spinner = Spinner("dots", style="cyan")
        self._lock = threading.Lock()
        self.live = Live(console=Console(stderr=True), get_renderable=self._view, transient=True, redirect_stdout=False)

    def started(self, activity: Activity) -> None:
        with self._lock:
            self._active.append(activity)
            self.live.start()

    def finished(self, activity: Activity) -> None:
        with self._lock:
            self._active.remove(activity)
            self._say(_finished(activity), "red" if activity.failed else "dim")
            if not self._active:  # The terminal is free again, for a shell or for the results.
                self.live.stop()

    def notice(self, text: str) -> None:
        self._say(f"note   {printable(text)}", "yellow")

    def _say(self, line: str, style: str) -> None:
        self.live.console.print(line, style=style, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def _view(self) -> RenderableType:
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        table = Table.grid(padding=(0, 1))
        for activity in list(self._active):
            row: list[RenderableType] = [self._spinner, Text(printable(activity.label)), f"{activity.seconds:.0f} s"]
            if activity.total_bytes:
                row += [
                    ProgressBar(activity.total_bytes, activity.done_bytes, 20),
                    f"{size(activity.done_bytes)} of {size(activity.total_bytes)}",
                ]
            table.add_row(*row)
        return table


_folded: ContextVar[_Folded | None] = ContextVar("folded", default=None)


@contextmanager
def shown() -> Iterator[None]:
    service = ci_service()
    listener: progress.Listener
    if service:
        listener = _Folded(service)
    elif sys.stderr.isatty():
        listener = _Live()
    else:
        listener = _Lines()
    token = _folded.set(listener if isinstance(listener, _Folded) else None)
    try:
        with progress.reported_to(listener):
            yield
    finally:
        unfold()
        _folded.reset(token)
        if isinstance(listener, _Live):
            listener.live.stop()


def unfold(*lines: str) -> None:
    """What is printed next must not be hidden in a fold. In CI, `lines` follow on standard error."""
    if listener := _folded.get():
        listener.unfold(*lines)
