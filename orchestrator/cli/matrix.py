from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say
from orchestrator.report import listeners

if TYPE_CHECKING:
    from orchestrator.results import Results

_baseline = click.option(
    "--baseline", metavar="RESULTS", help="Fail on a regression from these: a file, or cache:NAME."
)
_allow_none = click.option(
    "--allow-no-baseline", is_flag=True, help="Go on if the baseline is absent, or has none of these cells."
)
_save = click.option("--save-baseline", metavar="RESULTS", help="If all passes, update the baseline there.")


def gate_options(command: options.F) -> options.F:
    return _baseline(_allow_none(_save(command)))


@click.command("matrix")
@options.manifest
@options.out
@options.jobs
@options.accept_eula
@gate_options
@click.option("--shard", metavar="I/N", help="Run only part I of N, for `merge` to join.")
@click.option("--cluster", metavar="ADDRESS", help="Have the workers of this Dask scheduler execute the steps.")
def command(as_json: bool, **arguments: Any) -> int:
    """Run a manifest's cells and compare them."""
    from orchestrator import workflows

    return show(workflows.matrix(**arguments), as_json)


def show(results: Results, as_json: bool) -> int:
    """Returns the exit status."""
    from orchestrator.report import summary

    listeners.tell_ci(results)
    if as_json:
        emit(results.to_json())
    else:
        for text, colour in summary.lines(results):
            say(text, colour)
    return results.exit_status
