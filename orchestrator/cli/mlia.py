from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say

_PATH = click.Path(path_type=Path)


@click.command("mlia")
@click.argument("etrecord", type=_PATH)
@click.option("--profiling-data", type=_PATH, required=True, metavar="ETDUMP", help="The trace of the measured run.")
@click.option("--target-profile", required=True, metavar="NAME", help="One of MLIA's, or a TOML file.")
@click.option("--method", metavar="NAME", help="The ETRecord's method that ran.")
@click.option("--companion-model", type=_PATH, metavar="PTE", help="The .pte that ran.")
@click.option("--model-explorer", "explorer", is_flag=True, help="Write Model Explorer's files too.")
@options.out
@options.locked
@options.offline
@options.cache
@options.accept_eula
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Have Arm's MLIA analyse a measured run."""
    from orchestrator import workflows
    from orchestrator.report import summary

    advised = workflows.mlia(**arguments)
    if as_json:
        emit(advised)
        return
    for text, colour in summary.advice(advised.advice):
        say(text, colour)
    if all(step.cached for step in advised.steps):
        say("This analysis came from the cache.")
    say(f"MLIA's report and log are in {summary.short(advised.directory)}.")
