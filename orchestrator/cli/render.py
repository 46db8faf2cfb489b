from __future__ import annotations

import shlex
from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say


@click.command("render")
@options.manifest
@options.out
@options.accept_eula
def command(as_json: bool, **arguments: Any) -> None:
    """Write each image's Dockerfile and context, and print the commands that build them."""
    from orchestrator import workflows

    images = workflows.render(**arguments)
    if as_json:
        emit({"images": images})
        return
    for image in images:
        platform = f"--platform=linux/{image.architecture}"
        say(shlex.join(["docker", "build", "--network=none", platform, "--tag", image.tag, image.directory]))
