from __future__ import annotations

import re
from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say

_SHOWN = 12


@click.command("explain")
@options.manifest
def command(as_json: bool, cache_read_only: bool, **arguments: Any) -> None:
    """Say why a step will miss the cache, or why it did."""
    from orchestrator import workflows

    steps = workflows.explain(**arguments)
    if as_json:
        emit({"steps": steps})
        return
    for step in steps:
        say(
            f"{'hit ' if step.cached else 'miss'}  {step.kind} {step.label}: {step.reason}",
            None if step.cached else "yellow",
        )
        for change in step.changes[:_SHOWN]:
            say(f"        {change.input}: {_brief(change.before)} -> {_brief(change.after)}")
        if len(step.changes) > _SHOWN:
            say(f"        and {len(step.changes) - _SHOWN} more, which --json lists")


def _brief(value: str | None) -> str:
    return (
        "nothing" if value is None else re.sub(r"\b([0-9a-f]{12})[0-9a-f]{52}\b", r"\1", " | ".join(value.splitlines()))
    )
