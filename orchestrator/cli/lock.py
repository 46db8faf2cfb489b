from __future__ import annotations

from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say
from orchestrator.report.text import counted


@click.command("lock")
@options.manifest
@click.option("--update", is_flag=True, help="Resolve again what is already locked.")
@click.option("--update-revisions", is_flag=True, help="Move the branches, and keep the packages that are locked.")
@click.option("--architecture", metavar="amd64|arm64", help="Add what a host of this kind needs, such as CI's.")
def command(as_json: bool, **arguments: Any) -> None:
    """Write NAME.lock: every commit, package and hash that the cells need."""
    from orchestrator import workflows

    locked = workflows.lock(**arguments)
    if as_json:
        emit(locked)
        return
    for revision, commit in locked.commits.items():
        say(f"{revision}: {commit}")
    for name, count in locked.sections.items():
        say(f"{name}: {counted(count, 'package')}")
    say(f"Wrote {locked.path}" if locked.changed else f"{locked.path} is up to date.")
