"""Progress on standard error: live in a terminal, plain lines in a pipe, and folded in CI."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator import progress
from orchestrator.progress import Activity
from orchestrator.report import folding
from orchestrator.report.text import printable, reader_may_leave, size

if TYPE_CHECKING:
    from rich.console import RenderableType

    from orchestrator.results import Results


def _ended(activity: Activity) -> str:
    amount = f"{size(activity.done_bytes)}, " if activity.done_bytes else ""
    return f"{'ended' if activity.failed else 'done':5}  {printable(activity.label)} ({amount}{activity.seconds:.1f} s)"


class _Lines(progress.Listener):
    def __init__(self) -> None:
        self._lock = threading.Lock()

    def started(self, activity: Activity) -> None:
        self._say(f"start  {printable(activity.label)}")

    def finished(self, activity: Activity) -> None:
        self._say(_ended(activity))

    def notice(self, text: str) -> None:
        self._say(f"note   {printable(text)}")

    def _say(self, line: str) -> None:
        with self._lock:
            _print(line)


class _Folded(_Lines):
    """Steps run side by side, so they share a fold. It ends for a notice, which must be seen, and for the answer."""

    def __init__(self, service: folding.Service) -> None:
        super().__init__()
        self._service, self._is_open = service, False

    def notice(self, text: str) -> None:
        self.unfold(folding.inert(f"note   {printable(text)}"))

    def unfold(self, *lines: str) -> None:
        with self._lock:
            _print(*([self._service.end()] if self._is_open else []), *lines)
            self._is_open = False

    def _say(self, line: str) -> None:
        with self._lock:
            _print(*([] if self._is_open else [self._service.start("Steps")]), folding.inert(line))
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
            self._say(_ended(activity), "red" if activity.failed else "dim")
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
        for each in list(self._active):
            row: list[RenderableType] = [self._spinner, Text(printable(each.label)), f"{each.seconds:.0f} s"]
            if each.total_bytes:
                row += [
                    ProgressBar(each.total_bytes, each.done_bytes, 20),
                    f"{size(each.done_bytes)} of {size(each.total_bytes)}",
                ]
            table.add_row(*row)
        return table


_folded: ContextVar[_Folded | None] = ContextVar("folded", default=None)


@contextmanager
def shown() -> Iterator[None]:
    service = folding.service()
    listener = _Folded(service) if service else _Live() if sys.stderr.isatty() else _Lines()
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


def tell_ci(results: Results) -> None:
    """Folds the failures' logs into the job's own. The summary of a shard is left to `merge`."""
    from orchestrator.report import job_log, markdown

    if service := folding.service():
        unfold(*job_log.lines(results, service))
    if (page := os.environ.get("GITHUB_STEP_SUMMARY")) and not results.shard:
        try:
            with Path(page).open("a", encoding="utf-8") as file:
                file.write(markdown.brief(results))
        except OSError as error:
            progress.notice(f"The job's summary could not be written to {page}: {error.strerror}.")
