from __future__ import annotations

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit


@click.command("schema")
@options.as_json
def command(as_json: bool) -> None:
    """Print the manifest's JSON Schema, for editors."""
    from orchestrator.manifest.schema import json_schema

    emit(json_schema())
