from __future__ import annotations

from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say
from orchestrator.report.text import counted


@click.command("plan")
@options.manifest
def command(as_json: bool, cache_read_only: bool, **arguments: Any) -> None:
    """List the cells and what is cached, with no engine and no network."""
    from orchestrator import workflows
    from orchestrator.analysis.tables import columns

    cells = workflows.plan(**arguments)
    if as_json:
        emit({"cells": cells})
        return
    rows = [
        [
            cell.id,
            cell.commit[:12] if cell.commit else "not locked",
            f"skipped: {cell.skipped}" if cell.skipped else "cached" if cell.cached else "to run",
        ]
        for cell in cells
    ]
    say("\n".join(columns(rows, "<<<")))
    say(f"{counted(len(cells), 'cell')}, {sum(cell.cached for cell in cells)} cached.")
