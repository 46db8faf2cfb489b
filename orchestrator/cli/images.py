from __future__ import annotations

from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say


@click.group("images")
def command() -> None:
    """Push images to an OCI registry, and pull them by digest."""


@command.command()
@options.manifest
@click.argument("registry")
@options.jobs
def push(as_json: bool, **arguments: Any) -> None:
    """Push a manifest's images under REGISTRY, as in registry.example/team, and print their references."""
    from orchestrator import workflows

    images = workflows.push_images(**arguments)
    if as_json:
        emit({"images": images})
    else:
        say("\n".join(each.reference for each in images if each.reference))


@command.command()
@click.argument("references", nargs=-1, required=True)
@options.as_json
def pull(references: tuple[str, ...], as_json: bool) -> None:
    """Pull the images that a push printed, so that no command has to build them."""
    from orchestrator import workflows

    images = workflows.pull_images(references)
    if as_json:
        emit({"images": images})
    else:
        say("\n".join(each.tag for each in images))
