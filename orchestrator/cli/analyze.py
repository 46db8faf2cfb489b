"""The commands that read finished files."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say

_PATH = click.Path(path_type=Path)


@click.command("analyze")
@click.argument("path", type=_PATH)
@click.argument("candidate", type=_PATH, required=False)
@click.option("--etrecord", type=_PATH, metavar="FILE", help="Names the source operators [found near the trace].")
@click.option("--out", type=_PATH, metavar="DIR", help="Write the tables and report.html here [write nothing].")
@options.as_json
def analyze_command(as_json: bool, **arguments: Any) -> None:
    """Take apart an ETDump or a folder of old runs, or compare two traces."""
    from orchestrator.commands.analyze import analyze
    from orchestrator.report import breakdown

    analysis = analyze(**arguments)
    if as_json:
        emit(analysis.to_json())
    else:
        for text, colour in breakdown.lines(analysis):
            say(text, colour)


@click.command("inspect")
@click.argument("file", type=click.Path(path_type=Path))
@options.cache_url
@options.as_json
def inspect_command(file: Path, cache: str | None, as_json: bool) -> None:
    """Say what a file is and holds, and which commit, model and settings made it."""
    from orchestrator.commands.inspect import inspect

    facts = inspect(file, cache)
    if as_json:
        emit(facts)
    else:
        _show(facts, "")


def _show(facts: dict[str, Any], indent: str) -> None:
    for key, value in facts.items():
        name = indent + key.replace("_", " ")
        if isinstance(value, list) and value and isinstance(value[0], dict):
            say(f"{name}:")
            for each in value:
                _show(each, indent + "  ")
        elif key in ("files", "settings"):
            say(f"{name}:")
            for label, each in value.items():
                say(f"{indent}  {label}: {each if isinstance(each, str) else json.dumps(each)}")
        elif isinstance(value, dict):
            say(f"{name}:")
            for label, number in value.items():
                say(f"{indent}  {number:>15,}  {label}")
        else:
            say(f"{name}: {(', '.join(value) or 'none') if isinstance(value, list) else value}")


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
def mlia_command(as_json: bool, **arguments: Any) -> None:
    """Have Arm's MLIA analyse a measured run."""
    from orchestrator.commands.mlia import mlia
    from orchestrator.report import summary

    advised = mlia(**arguments)
    if as_json:
        emit(advised)
        return
    for text, colour in summary.advice(advised.advice):
        say(text, colour)
    if all(step.cached for step in advised.steps):
        say("This analysis came from the cache.")
    say(f"MLIA's report and log are in {summary.short(advised.directory)}.")


COMMANDS = (analyze_command, inspect_command, mlia_command)
