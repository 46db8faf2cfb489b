"""The commands that run cells, or say what would run."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say, say_all
from orchestrator.report.text import counted, size

if TYPE_CHECKING:
    from orchestrator.results import PlannedCell, Results


_baseline = click.option(
    "--baseline", metavar="RESULTS", help="Fail on a regression from these: a file, or cache:NAME."
)
_allow_none = click.option(
    "--allow-no-baseline", is_flag=True, help="Go on if the baseline is absent, or has none of these cells."
)
_save = click.option("--save-baseline", metavar="RESULTS", help="If all passes, update the baseline there.")
_history = click.option("--history/--no-history", default=True, help="Whether the run is added to the history.")

_CHANGES_SHOWN = 12


def _gate_options(command: options.F) -> options.F:
    return _baseline(_allow_none(_save(command)))


@click.command("matrix")
@options.manifest
@options.out
@options.jobs
@options.accept_eula
@options.with_source
@_gate_options
@_history
@click.option("--shard", metavar="I/N", help="Run only part I of N, for `merge` to join.")
@click.option("--cluster", metavar="ADDRESS", help="Execute the steps on the workers of this Dask scheduler.")
@click.option("--watch", is_flag=True, help="Run again after each edit, and show what moved. Ctrl-C ends it.")
def matrix_command(as_json: bool, watch: bool, **arguments: Any) -> int:
    """Run a manifest's cells and compare them."""
    if watch:
        from orchestrator.cli.watch import follow

        return follow(arguments, as_json)
    from orchestrator.commands.matrix import matrix

    return show(matrix(**arguments), as_json)


def show(results: Results, as_json: bool) -> int:
    """Returns the exit status."""
    from orchestrator.report import summary

    summary.tell_ci(results)
    if as_json:
        emit(results.to_json())
    else:
        say_all(summary.lines(results))
    return results.exit_status


@click.command("merge")
@click.argument("shards", nargs=-1, required=True, type=click.Path(path_type=Path))
@options.out
@options.with_source
@_gate_options
@_history
@options.cache
@options.as_json
def merge_command(as_json: bool, **arguments: Any) -> int:
    """Join the results of a matrix's shards."""
    from orchestrator.commands.merge import merge

    return show(merge(**arguments), as_json)


@click.command("plan")
@options.manifest
def plan_command(as_json: bool, cache_read_only: bool, **arguments: Any) -> None:
    """List the cells, what is cached and what must be downloaded, with no engine and no network."""
    from orchestrator.analysis.tables import columns
    from orchestrator.commands.plan import plan

    cells = plan(**arguments)
    if as_json:
        emit({"cells": cells})
        return
    rows = [
        [
            cell.id,
            cell.commit[:12] if cell.commit else "not locked",
            f"skipped: {cell.skipped}" if cell.skipped else "cached" if cell.cached else "to run",
        ]
        for cell in cells
    ]
    say("\n".join(columns(rows, "<<<")))
    say(f"{counted(len(cells), 'cell')}, {sum(cell.cached for cell in cells)} cached. {_to_download(cells)}")


def _to_download(cells: Sequence[PlannedCell]) -> str:
    total = sum(cell.download or 0 for cell in cells)
    amounts = [size(total)] if total else []
    if unsized := sum(cell.unsized_downloads for cell in cells):
        amounts.append(f"{counted(unsized, 'file')} of unknown size")
    sentences = [f"Up to {' and '.join(amounts)} will be downloaded."] if amounts else []
    if unlocked := sum(cell.download is None for cell in cells):
        sentences.append(f"The downloads of {counted(unlocked, 'cell')} are known only after `orchestrator lock`.")
    return " ".join(sentences) or "No package or weights will be downloaded."


@click.command("explain")
@options.manifest
def explain_command(as_json: bool, cache_read_only: bool, **arguments: Any) -> None:
    """Say why a step will miss the cache, or why it did."""
    from orchestrator.commands.explain import explain

    steps = explain(**arguments)
    if as_json:
        emit({"steps": steps})
        return
    for step in steps:
        say(
            f"{'hit ' if step.cached else 'miss'}  {step.kind} {step.label}: {step.reason}",
            None if step.cached else "yellow",
        )
        for change in step.changes[:_CHANGES_SHOWN]:
            say(f"        {change.input}: {_brief(change.before)} -> {_brief(change.after)}")
        if len(step.changes) > _CHANGES_SHOWN:
            say(f"        and {len(step.changes) - _CHANGES_SHOWN} more, which --json lists")


def _brief(value: str | None) -> str:
    return (
        "nothing" if value is None else re.sub(r"\b([0-9a-f]{12})[0-9a-f]{52}\b", r"\1", " | ".join(value.splitlines()))
    )


@click.command("compat")
@options.manifest
@options.out
@options.jobs
def compat_command(as_json: bool, **arguments: Any) -> int:
    """Run each revision's export on each revision's runner."""
    from orchestrator.commands.compat import compat
    from orchestrator.report import listings

    found = compat(**arguments)
    if as_json:
        emit(found.to_json())
    else:
        say_all(listings.of_compat(found))
    return found.exit_status


@click.command("debug")
@options.manifest
@options.out
@options.jobs
def debug_command(as_json: bool, **arguments: Any) -> int:
    """Name the first operator that diverges, in each cell whose outputs are off."""
    from orchestrator.commands.debug import debug
    from orchestrator.report import listings

    debugged = debug(**arguments)
    if as_json:
        emit(debugged.to_json())
    else:
        say_all(listings.of_debug(debugged))
    return debugged.exit_status


@click.command("bisect")
@click.argument("manifest", type=click.Path(path_type=Path), required=False)
@click.option("--good", metavar="REV", help="A revision with the old behaviour.")
@click.option("--bad", metavar="REV", help="A revision with the behaviour to find.")
@click.option(
    "--from", "from_results", metavar="RESULTS", help="Take the cell, the metric and both ends from a failed gate."
)
@click.option("--baseline", metavar="RESULTS", help="What --from is compared with [the baseline of its gate].")
@click.option("--releases", is_flag=True, help="Search published wheels, and compile nothing.")
@click.option("--project", is_flag=True, help="Search your own repository's commits, with ExecuTorch fixed.")
@click.option("--revision", metavar="REV", help="With --project: the ExecuTorch to keep to [the manifest's].")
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
def bisect_command(as_json: bool, **arguments: Any) -> None:
    """Find the first revision that behaves like --bad."""
    from orchestrator.commands.bisect import bisect
    from orchestrator.report import bisection

    found = bisect(**arguments)
    if as_json:
        emit(found.to_json())
    else:
        say_all(bisection.lines(found))


@click.command("shell")
@click.argument("step", required=False)
@click.option("--command", "-c", "script", metavar="TEXT", help="Run this with bash instead of asking for input.")
@options.only
@options.revisions
def shell_command(step: str | None, script: str | None, only: tuple[str, ...], revisions: tuple[str, ...]) -> int:
    """Open a failed step's container, sealed as it was.

    STEP is the start of its key, or a manifest that it belongs to. By default it is the last step that failed.
    """
    from orchestrator.commands.shell import shell

    return shell(step, script, only, revisions)


COMMANDS = (
    matrix_command,
    merge_command,
    plan_command,
    explain_command,
    compat_command,
    debug_command,
    bisect_command,
    shell_command,
)
