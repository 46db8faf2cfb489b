from __future__ import annotations

import click

from orchestrator.cli import options


@click.command("shell")
@click.argument("step", required=False)
@click.option("--command", "-c", "script", metavar="TEXT", help="Run this with bash instead of asking for input.")
@options.only
@options.revisions
def command(step: str | None, script: str | None, only: tuple[str, ...], revisions: tuple[str, ...]) -> int:
    """Open a failed step's container, sealed as it was.

    STEP is the start of its key, or a manifest that it belongs to. By default it is the last step that failed.
    """
    from orchestrator.workflows.reopening import shell

    return shell(step, script, only, revisions)
