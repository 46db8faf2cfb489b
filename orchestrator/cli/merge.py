from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from orchestrator.cli import matrix, options


@click.command("merge")
@click.argument("shards", nargs=-1, required=True, type=click.Path(path_type=Path))
@options.out
@matrix.gate_options
@options.cache
@options.as_json
def command(as_json: bool, **arguments: Any) -> int:
    """Join the results of a matrix's shards."""
    from orchestrator import workflows

    return matrix.show(workflows.merge(**arguments), as_json)
