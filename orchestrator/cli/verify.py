from __future__ import annotations

from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say
from orchestrator.report.text import counted

_SHOWN = 10


@click.command("verify")
@options.manifest
@options.out
@options.jobs
@options.accept_eula
@click.option("--images/--no-images", default=True, help="Rebuild the images too, which takes most of the time.")
def command(as_json: bool, **arguments: Any) -> int:
    """Rebuild each image, .pte and runner without the cache, and compare."""
    from orchestrator import workflows

    found = workflows.verify(**arguments)
    if as_json:
        emit(found)
        return found.exit_status
    for step in found.steps:
        verdict, colour = ("identical", None) if step.reproducible else ("differs  ", "red")
        say(f"{verdict}  {step.kind} {step.label}", colour)
        for each in step.differences[:_SHOWN]:
            for place in each.where:
                say(f"             {each.file}{': ' * bool(each.file)}{place}")
        if len(step.differences) > _SHOWN:
            say(f"             and {len(step.differences) - _SHOWN} more files, which --json lists")
    for name, why in {name: why for step in found.steps for name, why in step.unrepeatable.items()}.items():
        say(f"Each {name} is {why}.")
    if differing := sum(not step.reproducible for step in found.steps):
        say(f"{differing} of {counted(len(found.steps), 'step')} did not repeat. See {found.directory}.", "red")
    else:
        say(f"{counted(len(found.steps), 'step')} repeated.", "green")
    return found.exit_status
