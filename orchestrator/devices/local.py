"""This host, as a link: how a Mac builds and runs natively."""

from __future__ import annotations

import shlex
from pathlib import Path

from orchestrator.devices.channel import Channel, ProgramChannel
from orchestrator.devices.shell import ShellLink


class LocalLink(ShellLink):
    """Commands inherit our environment."""

    def __init__(self, workspace: Path) -> None:
        super().__init__("this host", shlex.quote(str(workspace.absolute())))

    def _open(self) -> Channel:
        return ProgramChannel(["/bin/sh"])

    def close(self) -> None:
        """Nothing outlives a command."""
