from __future__ import annotations

import click

from orchestrator.cli import options
from orchestrator.cli.printing import emit, say

_COLOURS = {"ok": None, "warning": "yellow", "missing": "red"}


@click.command("doctor")
@options.as_json
def command(as_json: bool) -> int:
    """Say what is there, what is missing, and how to mend it. Exits 3 if something is missing."""
    from orchestrator.workflows.examining import examine

    checks = examine()
    if as_json:
        emit({"checks": checks})
    else:
        for check in checks:
            say(f"{check.status:8} {check.name:8} {check.detail}", _COLOURS[check.status])
            if check.remedy:
                say(f"{'':17} {check.remedy}")
    return 3 if any(check.status == "missing" for check in checks) else 0
