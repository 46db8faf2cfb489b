from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say


@click.command("inspect")
@click.argument("file", type=click.Path(path_type=Path))
@options.cache_url
@options.as_json
def command(file: Path, cache: str | None, as_json: bool) -> None:
    """Say what a file is and holds, and which commit, model and settings made it."""
    from orchestrator.workflows.inspecting import inspect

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
