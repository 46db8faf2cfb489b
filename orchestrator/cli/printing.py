"""Standard output holds the answer and nothing else."""

from __future__ import annotations

import dataclasses
import json
import sys
from typing import Any

import click

from orchestrator.report.text import printable, reader_may_leave


def say(text: str = "", colour: str | None = None) -> None:
    """Colours show only in a terminal."""
    with reader_may_leave(sys.stdout):
        click.secho(printable(text), bold=colour == "bold" or None, fg=None if colour == "bold" else colour)


def emit(document: Any) -> None:
    with reader_may_leave(sys.stdout):
        click.echo(json.dumps(document, indent=1, default=dataclasses.asdict))


def refuse(message: str, remedy: str, as_json: bool) -> None:
    if as_json:
        emit({"error": {"message": message, "remedy": remedy}})
        return
    with reader_may_leave(sys.stderr):
        click.echo(f"{click.style('error:', fg='red')} {printable(message)}\n  {printable(remedy)}", err=True)
