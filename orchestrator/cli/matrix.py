from __future__ import annotations

from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say


@click.command("matrix")
@options.manifest
@options.out
@options.jobs
@options.accept_eula
def command(as_json: bool, **arguments: Any) -> int:
    """Run a manifest's cells and compare them."""
    from orchestrator import workflows
    from orchestrator.report import summary

    results = workflows.matrix(**arguments)
    if as_json:
        emit(results.to_json())
    else:
        for text, colour in summary.lines(results):
            say(text, colour)
    return results.exit_status
