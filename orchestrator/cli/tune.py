"""The command that searches for an export."""

from __future__ import annotations

from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say_all


@click.command("tune")
@options.manifest
@click.option("--min-score", type=float, metavar="X", help="The score to reach [the model's min_score].")
@click.option(
    "--minimize",
    type=click.Choice(["cost", "size"], case_sensitive=False),
    help="What to make small [cost where it is a time, else size].",
)
@click.option("--trials", type=click.IntRange(1), default=8, metavar="N", help="The most exports to try [8].")
@options.out
@options.jobs
def tune_command(as_json: bool, **arguments: Any) -> int:
    """Find the cheapest or smallest export that reaches the model's score."""
    from orchestrator.commands.tune import tune
    from orchestrator.report import tuning

    tuned = tune(**arguments)
    if as_json:
        emit(tuned.to_json())
    else:
        say_all(tuning.lines(tuned))
    return tuned.exit_status


COMMANDS = (tune_command,)
