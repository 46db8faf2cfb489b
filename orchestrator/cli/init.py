from __future__ import annotations

import shlex
from pathlib import Path

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say


@click.command("init")
@click.argument("folder", type=click.Path(path_type=Path), default=".")
@click.option(
    "--ci",
    type=click.Choice(["github", "gitlab"], case_sensitive=False),
    help="Write workflows for pull requests and for a nightly run.",
)
@click.option("--manifest", type=click.Path(path_type=Path), metavar="FILE", help="The manifest for --ci to run.")
@options.as_json
def command(folder: Path, ci: str | None, manifest: Path | None, as_json: bool) -> None:
    """Write a manifest and a model to start from."""
    from orchestrator.workflows.starting import init

    manifest, written = init(folder, ci, manifest)
    if as_json:
        emit({"manifest": str(manifest.resolve()), "files": [str(each.resolve()) for each in written]})
        return
    say(f"Wrote {', '.join(map(str, written))}")
    say(f"Next: orchestrator {'lock' if ci else 'matrix'} {shlex.quote(str(manifest))}")
    if ci:
        say("Then commit these with the lock, and set the variables that the workflow lists at its top.")
