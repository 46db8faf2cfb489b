"""The commands that read finished files."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say, say_all

_PATH = click.Path(path_type=Path)


@click.command("analyze")
@click.argument("path", type=_PATH)
@click.argument("candidate", type=_PATH, required=False)
@click.option("--etrecord", type=_PATH, metavar="FILE", help="Names the source operators [found near the trace].")
@click.option("--pte", type=_PATH, metavar="FILE", help="The program that was traced [found near the trace].")
@click.option("--out", type=_PATH, metavar="DIR", help="Write the tables and report.html here [write nothing].")
@options.with_source
@options.as_json
def analyze_command(as_json: bool, **arguments: Any) -> None:
    """Break down an ETDump or a folder of old runs by operator and module, or compare two traces."""
    from orchestrator.commands.analyze import analyze
    from orchestrator.report import listings

    analysis = analyze(**arguments)
    if as_json:
        emit(analysis.to_json())
    else:
        say_all(listings.of_analysis(analysis))


@click.command("inspect")
@click.argument("file", type=click.Path(path_type=Path))
@options.cache_url
@options.as_json
def inspect_command(file: Path, cache: str | None, as_json: bool) -> None:
    """Say what a file or a shipped folder is and holds, and which commit, model and settings made it."""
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
            for item in value:
                _show(item, indent + "  ")
        elif key in ("files", "settings", "packages"):
            say(f"{name}:")
            for label, item in value.items():
                say(f"{indent}  {label}: {item if isinstance(item, str) else json.dumps(item)}")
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
    """Analyse a measured run with Arm's MLIA."""
    from orchestrator.commands.mlia import mlia
    from orchestrator.report import listings, summary

    advised = mlia(**arguments)
    if as_json:
        emit(advised)
        return
    say_all(listings.of_advice(advised.advice))
    if all(step.cached for step in advised.steps):
        say("This analysis came from the cache.")
    say(f"MLIA's report and log are in {summary.short_path(advised.directory)}.")


COMMANDS = (analyze_command, inspect_command, mlia_command)
