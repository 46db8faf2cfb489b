"""The commands that look back at earlier runs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say_all


@click.command("history")
@click.argument("manifest", type=click.Path(path_type=Path))
@options.only
@click.option("--branch", metavar="NAME", help="Only the runs on this branch of your repository.")
@click.option("--last", type=click.IntRange(1), metavar="N", help="Only the latest N runs.")
@options.out
@options.offline
@options.cache
@options.as_json
def history_command(as_json: bool, **arguments: Any) -> int:
    """Show cost, size and score over a manifest's earlier runs."""
    from orchestrator.commands.history import history
    from orchestrator.report.history import lines

    found = history(**arguments)
    if as_json:
        emit(found.to_json())
    else:
        say_all(lines(found))
    return found.exit_status


@click.command("diff")
@click.argument("before", metavar="RUN")
@click.argument("after", metavar="RUN")
@options.cache_url
@options.as_json
def diff_command(as_json: bool, **arguments: Any) -> None:
    """Say what changed between two runs, and what that did.

    A RUN is an id from `history`, a results.json, its folder, or cache:NAME.
    """
    from orchestrator.commands.diff import diff
    from orchestrator.report.diff import lines

    found = diff(**arguments)
    if as_json:
        emit(found.to_json())
    else:
        say_all(lines(found))


COMMANDS = (history_command, diff_command)
