"""Prints the runs of `matrix --watch`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from orchestrator.cli.printing import emit, refuse, say, say_all
from orchestrator.commands.watch import Round, watch
from orchestrator.report.watch import Changes, heading
from orchestrator.results import Results

_INTERRUPTED = 130


def follow(arguments: dict[str, Any], as_json: bool) -> int:
    """Until Ctrl-C. Returns the exit status."""
    changes = Changes()

    def announce(changed: Sequence[Path]) -> None:
        if not as_json:
            say(f"\n{heading(changed)}", "bold")

    with suppress(KeyboardInterrupt), closing(watch(announce=announce, **arguments)) as rounds:
        for latest in rounds:
            if as_json:
                emit(_document(latest), indent=None)
                continue
            if isinstance(latest.outcome, Results):
                say_all(changes.lines(latest.outcome))
            else:
                refuse(latest.outcome.message, latest.outcome.remedy, as_json=False)
            say(f"That took {latest.seconds:.1f} s. Watching for edits; Ctrl-C ends.")
    return _INTERRUPTED


def _document(latest: Round) -> dict[str, Any]:
    changed = {"changed": [str(path) for path in latest.changed]}
    if isinstance(latest.outcome, Results):
        return latest.outcome.to_json() | changed
    return {"error": {"message": latest.outcome.message, "remedy": latest.outcome.remedy}} | changed
