from __future__ import annotations

from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say
from orchestrator.report.text import size


@click.command("build")
@options.manifest
@options.out
@options.jobs
@click.option(
    "--package", "packages", multiple=True, metavar="KIND", help="Also a wheel, aar or xcframework. Repeatable."
)
def command(as_json: bool, **arguments: Any) -> int:
    """Build a manifest's runners, their images and libraries, and run nothing."""
    from orchestrator import workflows
    from orchestrator.report import wording

    builds = workflows.build(**arguments)
    if as_json:
        emit(builds)
    else:
        for runner in builds.runners:
            say(f"{runner.preset} at {runner.commit}{_seal(runner.sealed)}", "bold")
            stripped = f" ({size(runner.stripped_size)} stripped)" if runner.stripped_size else ""
            used = runner.footprint and wording.footprint(runner.footprint)
            say("\n".join(f"  {each}" for each in (runner.path + stripped, used, runner.image, runner.install) if each))
        for package in builds.packages:
            say(f"{package.kind} at {package.commit}{_seal(package.sealed)}", "bold")
            say("\n".join(f"  {each}" for each in package.paths))
        if not builds.runners:
            say("Every cell is skipped or needs no runner, so there is nothing to build.", "yellow")
    return 0 if builds.runners else 3


def _seal(sealed: bool) -> str:
    return "" if sealed else ", built natively and not sealed"
