from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say

_PATH = click.Path(path_type=Path)


@click.command("analyze")
@click.argument("path", type=_PATH)
@click.argument("candidate", type=_PATH, required=False)
@click.option("--etrecord", type=_PATH, metavar="FILE", help="Names the source operators [found near the trace].")
@click.option("--out", type=_PATH, metavar="DIR", help="Write the tables and report.html here [write nothing].")
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Take apart an ETDump or a folder of old runs, or compare two traces."""
    from orchestrator import workflows
    from orchestrator.report import breakdown

    analysis = workflows.analyze(**arguments)
    if as_json:
        emit(analysis.to_json())
    else:
        for text, colour in breakdown.lines(analysis):
            say(text, colour)
