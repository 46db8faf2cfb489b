"""The options that commands share. Their names are the workflows' own keyword arguments."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document and nothing else.")
only = click.option("--only", multiple=True, metavar="GLOB", help="Only the cells whose whole id matches. Repeatable.")
revisions = click.option(
    "--revision", "revisions", multiple=True, metavar="REV", help="In place of the manifest's revisions. Repeatable."
)
presets = click.option(
    "--presets",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A further file of presets. Repeatable.",
)
out = click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="The output folder [one under out/].")
jobs = click.option("--jobs", "-j", type=click.IntRange(1), metavar="N", help="Steps at a time [one a core].")
locked = click.option("--locked", is_flag=True, help="Refuse a stale lock instead of changing it.")
offline = click.option("--offline", is_flag=True, help="Use no network.")
accept_eula = click.option(
    "--i-agree-to-the-contained-eula", "accept_eula", is_flag=True, help="Accept Arm's licence for what is installed."
)
with_source = click.option(
    "--with-source", is_flag=True, help="Put the model's source text in report.html, for whoever gets it."
)
cache_url = click.option(
    "--cache", envvar="ORCHESTRATOR_CACHE", metavar="URL", help="A shared cache: a folder, s3://, gs:// or az://."
)


def cache(command: F) -> F:
    return cache_url(
        click.option(
            "--cache-read-only",
            is_flag=True,
            envvar="ORCHESTRATOR_CACHE_READ_ONLY",
            help="Write nothing to the shared cache.",
        )(command)
    )


def manifest(command: F) -> F:
    """What every command on a manifest takes."""
    return click.argument("manifest", type=click.Path(path_type=Path))(
        only(revisions(presets(locked(offline(cache(as_json(command)))))))
    )
