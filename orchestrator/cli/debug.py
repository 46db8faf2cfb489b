from __future__ import annotations

from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say


@click.command("debug")
@options.manifest
@options.out
@options.jobs
def command(as_json: bool, **arguments: Any) -> int:
    """Name the first operator that diverges, in each cell whose outputs are off."""
    from orchestrator import workflows
    from orchestrator.report import debugging

    debugged = workflows.debug(**arguments)
    if as_json:
        emit(debugged.to_json())
    else:
        for text, colour in debugging.lines(debugged):
            say(text, colour)
    return debugged.exit_status
