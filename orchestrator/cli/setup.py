"""The commands that set up a project or a machine."""

from __future__ import annotations

import shlex
from pathlib import Path

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say

_COLOURS = {"ok": None, "warning": "yellow", "missing": "red"}


@click.command("init")
@click.argument("folder", type=click.Path(path_type=Path), default=".")
@click.option(
    "--ci",
    type=click.Choice(["github", "gitlab"], case_sensitive=False),
    help="Write workflows for pull requests and for a nightly run.",
)
@click.option("--manifest", type=click.Path(path_type=Path), metavar="FILE", help="The manifest for --ci to run.")
@click.option("--model", metavar="hf:OWNER/NAME", help="Start from this model of the Hugging Face hub.")
@options.as_json
def init_command(folder: Path, ci: str | None, manifest: Path | None, model: str | None, as_json: bool) -> None:
    """Write a manifest and a model to start from."""
    from orchestrator.commands.init import init

    manifest, written = init(folder, ci, manifest, model)
    if as_json:
        emit({"manifest": str(manifest.resolve()), "files": [str(path.resolve()) for path in written]})
        return
    say(f"Wrote {', '.join(map(str, written))}")
    say(f"Next: orchestrator {'lock' if ci else 'matrix'} {shlex.quote(str(manifest))}")
    if ci:
        say("Then commit these with the lock, and set the variables that the workflow lists at its top.")


@click.command("doctor")
@options.as_json
def doctor_command(as_json: bool) -> int:
    """Say what is there, what is missing, and how to fix it. Exits 3 if something is missing."""
    from orchestrator.commands.doctor import doctor

    checks = doctor()
    if as_json:
        emit({"checks": checks})
    else:
        for check in checks:
            say(f"{check.status:8} {check.name:8} {check.detail}", _COLOURS[check.status])
            if check.remedy:
                say(f"{'':17} {check.remedy}")
    return 3 if any(check.status == "missing" for check in checks) else 0


@click.command("devices")
@click.option("--ssh", multiple=True, metavar="HOST", help="Also ask [user@]host or ssh://user@host:port. Repeatable.")
@options.as_json
def devices_command(ssh: tuple[str, ...], as_json: bool) -> None:
    """List the phones, Macs and boards within reach, and whether each has SME2."""
    from orchestrator.commands.devices import list_devices

    found = list_devices(ssh)
    if as_json:
        emit(found)
        return
    width = max((len(device.name) for device in found.devices), default=0)
    for device in found.devices:
        start = f"{device.kind}  {device.name:{width}}  {device.state}"
        if device.reason:
            say(f"{start}: {device.reason}", "yellow")
            say(f"{'':{width + 7}}{device.remedy}")
        else:
            made = ", ".join(device.identity[name] for name in ("model", "chip") if name in device.identity)
            say(f"{start}  {device.system} {device.machine}  {'SME2' if device.sme2 else 'no SME2'}  {made}".rstrip())
    for note in found.notes:
        say(f"adb: {note}")


@click.command("schema")
@options.as_json
def schema_command(as_json: bool) -> None:
    """Print the manifest's JSON Schema, for editors."""
    from orchestrator.manifest.schema import json_schema

    emit(json_schema())


COMMANDS = (init_command, doctor_command, devices_command, schema_command)
