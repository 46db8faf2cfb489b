from __future__ import annotations

from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say
from orchestrator.report.text import counted


@click.command("pins")
@click.argument("revision")
@click.option("--source", metavar="URL", help="The git URL or path of ExecuTorch [upstream].")
@options.offline
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Print what a revision pins, reading git alone."""
    from orchestrator import workflows
    from orchestrator.analysis.tables import columns

    found = workflows.pins(**arguments)
    if as_json:
        emit(found)
        return
    changes = f" (with {counted(len(found.uncommitted), 'uncommitted file')})" if found.uncommitted else ""
    say("\n".join(columns([["commit", found.commit + changes], *map(list, found.pins.items())], "<<")))
