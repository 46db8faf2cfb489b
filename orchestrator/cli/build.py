"""The commands that lock, build and verify, and run no model."""

from __future__ import annotations

import shlex
from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say
from orchestrator.report.text import counted, size

_DIFFERENCES_SHOWN = 10


@click.command("build")
@options.manifest
@options.out
@options.jobs
@click.option(
    "--package", "packages", multiple=True, metavar="KIND", help="Also a wheel, aar or xcframework. Repeatable."
)
def build_command(as_json: bool, **arguments: Any) -> int:
    """Build a manifest's runners, their images and libraries, and run nothing."""
    from orchestrator.commands.build import build
    from orchestrator.report import wording

    builds = build(**arguments)
    if as_json:
        emit(builds)
    else:
        for runner in builds.runners:
            say(f"{runner.preset} at {runner.commit}{_seal(runner.sealed)}", "bold")
            stripped = f" ({size(runner.stripped_size)} stripped)" if runner.stripped_size else ""
            used = runner.footprint and wording.footprint(runner.footprint)
            say("\n".join(f"  {line}" for line in (runner.path + stripped, used, runner.image, runner.install) if line))
        for package in builds.packages:
            say(f"{package.kind} at {package.commit}{_seal(package.sealed)}", "bold")
            say("\n".join(f"  {path}" for path in package.paths))
        if not builds.runners:
            say("Every cell is skipped or needs no runner, so there is nothing to build.", "yellow")
    return 0 if builds.runners else 3


def _seal(sealed: bool) -> str:
    return "" if sealed else ", built natively and not sealed"


@click.command("lock")
@options.manifest
@click.option("--update", is_flag=True, help="Resolve again what is already locked.")
@click.option("--update-revisions", is_flag=True, help="Move the branches, and keep the packages that are locked.")
@click.option("--architecture", metavar="amd64|arm64", help="Add what a host of this kind needs, such as CI's.")
def lock_command(as_json: bool, **arguments: Any) -> None:
    """Write NAME.lock: every commit, package and hash that the cells need."""
    from orchestrator.commands.lock import lock

    locked = lock(**arguments)
    if as_json:
        emit(locked)
        return
    for revision, commit in locked.commits.items():
        say(f"{revision}: {commit}")
    for name, count in locked.sections.items():
        say(f"{name}: {counted(count, 'package')}")
    say(f"Wrote {locked.path}" if locked.changed else f"{locked.path} is up to date.")


@click.command("render")
@options.manifest
@options.out
@options.accept_eula
def render_command(as_json: bool, **arguments: Any) -> None:
    """Write each image's Dockerfile and context, and print the commands that build them."""
    from orchestrator.commands.render import render

    images = render(**arguments)
    if as_json:
        emit({"images": images})
        return
    for image in images:
        platform = f"--platform=linux/{image.architecture}"
        say(shlex.join(["docker", "build", "--network=none", platform, "--tag", image.tag, image.directory]))


@click.command("pins")
@click.argument("revision")
@click.option("--source", metavar="URL", help="The git URL or path of ExecuTorch [upstream].")
@options.offline
@options.as_json
def pins_command(as_json: bool, **arguments: Any) -> None:
    """Print what a revision pins, reading git alone."""
    from orchestrator.analysis.tables import columns
    from orchestrator.commands.pins import pins

    found = pins(**arguments)
    if as_json:
        emit(found)
        return
    changes = f" (with {counted(len(found.uncommitted), 'uncommitted file')})" if found.uncommitted else ""
    say("\n".join(columns([["commit", found.commit + changes], *map(list, found.pins.items())], "<<")))


@click.command("verify")
@options.manifest
@options.out
@options.jobs
@options.accept_eula
@click.option("--images/--no-images", default=True, help="Rebuild the images too, which takes most of the time.")
def verify_command(as_json: bool, **arguments: Any) -> int:
    """Rebuild each image, .pte and runner without the cache, and compare."""
    from orchestrator.commands.verify import verify

    found = verify(**arguments)
    if as_json:
        emit(found)
        return found.exit_status
    for step in found.steps:
        verdict, colour = ("identical", None) if step.reproducible else ("differs  ", "red")
        say(f"{verdict}  {step.kind} {step.label}", colour)
        for difference in step.differences[:_DIFFERENCES_SHOWN]:
            for place in difference.where:
                say(f"             {difference.file}{': ' * bool(difference.file)}{place}")
        if len(step.differences) > _DIFFERENCES_SHOWN:
            say(f"             and {len(step.differences) - _DIFFERENCES_SHOWN} more files, which --json lists")
    for name, why in {name: why for step in found.steps for name, why in step.unrepeatable.items()}.items():
        say(f"Each {name} is {why}.")
    if differing := sum(not step.reproducible for step in found.steps):
        say(f"{differing} of {counted(len(found.steps), 'step')} did not repeat. See {found.directory}.", "red")
    else:
        say(f"{counted(len(found.steps), 'step')} repeated.", "green")
    return found.exit_status


COMMANDS = (build_command, lock_command, render_command, pins_command, verify_command)
