from __future__ import annotations

import shlex
from pathlib import Path

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say


@click.command("init")
@click.argument("folder", type=click.Path(path_type=Path), default=".")
@options.as_json
def command(folder: Path, as_json: bool) -> None:
    """Write a manifest and a model to start from."""
    from orchestrator.workflows.starting import init

    manifest, *others = init(folder)
    if as_json:
        emit({"manifest": str(manifest.resolve()), "files": [str(each.resolve()) for each in (manifest, *others)]})
        return
    say(f"Wrote {', '.join(str(each) for each in (manifest, *others))}")
    say(f"Next: orchestrator matrix {shlex.quote(str(manifest))}")
