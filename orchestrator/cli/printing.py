"""Standard output holds the answer and nothing else."""

from __future__ import annotations

import dataclasses
import json
import sys
from collections.abc import Iterable
from typing import Any

import click

from orchestrator.report.listeners import inert, unfold
from orchestrator.report.text import Line, printable, reader_may_leave


def say(text: str = "", colour: str | None = None) -> None:
    """Colours show only in a terminal."""
    unfold()
    with reader_may_leave(sys.stdout):
        click.secho(inert(printable(text)), bold=colour == "bold" or None, fg=None if colour == "bold" else colour)


def say_all(lines: Iterable[Line]) -> None:
    for text, colour in lines:
        say(text, colour)


def emit(document: Any, indent: int | None = 1) -> None:
    """With no `indent`, it is one line."""
    unfold()
    with reader_may_leave(sys.stdout):
        # The same JSON, with nothing in it that GitHub Actions would take for a command.
        click.echo(json.dumps(document, indent=indent, default=dataclasses.asdict).replace("##[", "#\\u0023["))


def refuse(message: str, remedy: str, as_json: bool) -> None:
    if as_json:
        emit({"error": {"message": message, "remedy": remedy}})
        return
    with reader_may_leave(sys.stderr):
        text = inert(printable(f"{message}\n  {remedy}"))
        click.echo(f"{click.style('error:', fg='red')} {text}", err=True)
