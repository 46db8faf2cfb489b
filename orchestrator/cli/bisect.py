from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say


@click.command("bisect")
@click.argument("manifest", type=click.Path(path_type=Path), required=False)
@click.option("--good", metavar="REV", help="A revision with the old behaviour.")
@click.option("--bad", metavar="REV", help="A revision with the behaviour to find.")
@click.option(
    "--from", "from_results", metavar="RESULTS", help="Take the cell, the metric and both ends from a failed gate."
)
@click.option("--baseline", metavar="RESULTS", help="What --from is held against [what its gate was].")
@click.option("--releases", is_flag=True, help="Search published wheels, and compile nothing.")
@click.option(
    "--metric",
    metavar="NAME",
    help="pte_size, runner_size, planned_memory, memory, max_error, score, cost, delegates, operator:NAME or "
    "category:NAME [the cell's outcome].",
)
@click.option("--run", metavar="COMMAND", help="Judge by this command's status: 0 good, 125 untestable, else bad.")
@click.option("--skip", multiple=True, metavar="REV[..REV]", help="Do not test these. Repeatable.")
@options.only
@options.presets
@options.locked
@options.offline
@options.cache
@options.as_json
@options.out
@options.jobs
@options.accept_eula
def command(as_json: bool, **arguments: Any) -> None:
    """Find the first revision that behaves like --bad."""
    from orchestrator import workflows
    from orchestrator.report import bisection

    found = workflows.bisect(**arguments)
    if as_json:
        emit(found.to_json())
    else:
        for text, colour in bisection.lines(found):
            say(text, colour)
