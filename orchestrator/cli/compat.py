from __future__ import annotations

from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say


@click.command("compat")
@options.manifest
@options.out
@options.jobs
def command(as_json: bool, **arguments: Any) -> int:
    """Run each revision's export on each revision's runner."""
    from orchestrator import workflows
    from orchestrator.report import grid

    found = workflows.compat(**arguments)
    if as_json:
        emit(found.to_json())
    else:
        for text, colour in grid.lines(found):
            say(text, colour)
    return found.exit_status
