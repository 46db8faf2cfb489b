from __future__ import annotations

from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say


@click.command("build")
@options.manifest
@options.out
@options.jobs
def command(as_json: bool, **arguments: Any) -> int:
    """Build a manifest's runners and their images, and run nothing."""
    from orchestrator import workflows

    builds = workflows.build(**arguments)
    if as_json:
        emit(builds)
    else:
        for runner in builds.runners:
            say(f"{runner.preset} at {runner.commit}", "bold")
            say(f"  {runner.path}\n  {runner.image}")
        if not builds.runners:
            say("Every cell is skipped, so there is nothing to build.", "yellow")
    return 0 if builds.runners else 3
