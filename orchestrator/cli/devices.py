from __future__ import annotations

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say


@click.command("devices")
@click.option("--ssh", multiple=True, metavar="HOST", help="Also ask [user@]host or ssh://user@host:port. Repeatable.")
@options.as_json
def command(ssh: tuple[str, ...], as_json: bool) -> None:
    """List the phones, Macs and boards within reach, and whether each has SME2."""
    from orchestrator.workflows.machines.attached import survey

    found = survey(ssh)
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
