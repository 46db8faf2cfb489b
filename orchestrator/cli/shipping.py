"""The commands that hand a model to an app."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Any

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say
from orchestrator.report.text import counted, size

_PATH = click.Path(path_type=Path)
_PLATFORMS = {"maven": "Maven", "swift": "SwiftPM", "pip": "pip"}


@click.command("ship")
@options.manifest
@click.option("--out", type=_PATH, required=True, metavar="DIR", help="The folder to write: new, empty or shipped.")
@click.option("--key", type=_PATH, metavar="FILE", help="Sign the provenance with this private key.")
@options.jobs
@options.accept_eula
def ship_command(as_json: bool, **arguments: Any) -> None:
    """Write one cell's model for an app's team, with the runtime that it needs, tests and provenance.

    The cell, chosen by --only, must pass its check. The folder holds none of your samples or source.
    """
    from orchestrator.commands.ship import ship

    shipped = ship(**arguments)
    if as_json:
        emit(shipped)
        return
    out = str(arguments["out"])
    contents = (
        f"{counted(len(shipped.files), 'file')}, {size(shipped.size)}, {'signed' if shipped.signed else 'not signed'}"
    )
    say(f"Shipped {shipped.cell.id} to {out}: {contents}.")
    say(f"It needs ExecuTorch {shipped.release or 'from source'}, commit {shipped.commit[:12]}:")
    for name, package in shipped.packages.items():
        say(f"  {_PLATFORMS[name]:8} {package or 'no published package matches'}")
    for weakness in shipped.weaknesses:
        say(f"weak: {weakness}", "yellow")
    say(f"In the app's CI, run: orchestrator check {shlex.quote(out)} --against FILE")


@click.command("check")
@click.argument("directory", metavar="DIR", type=_PATH)
@click.option(
    "--against",
    multiple=True,
    type=_PATH,
    metavar="PATH",
    help="The app's Gradle, SwiftPM or Python dependencies, or its AAR, APK, libraries or runner. Repeatable.",
)
@click.option("--key", type=_PATH, metavar="FILE", help="Require a signature by this public key.")
@options.as_json
def check_command(as_json: bool, **arguments: Any) -> int:
    """Verify a shipped folder, and that an app's ExecuTorch fits it.

    It needs no store, engine or network. Exits 0 on a match, 1 on a mismatch or damage, and 2 if it cannot tell.
    """
    from orchestrator.commands.check import check

    checked = check(**arguments)
    if as_json:
        emit(checked)
        return checked.exit_status
    if checked.commit:
        say(f"{checked.directory} needs ExecuTorch {checked.release or 'from source'}, commit {checked.commit[:12]}.")
    for text in checked.verified:
        say(f"ok: {text}", "green")
    for text in checked.notes:
        say(f"note: {text}")
    for problem in checked.problems:
        if problem.kind == "unknown":
            say(f"cannot tell: {problem.message}", "yellow")
        else:
            say(f"failed: {problem.message}", "red")
        say(f"  {problem.remedy}")
    return checked.exit_status


COMMANDS = (ship_command, check_command)
