"""A phone, through the user's adb server."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from orchestrator import progress
from orchestrator.devices import adb_server
from orchestrator.devices.channel import Channel
from orchestrator.devices.link import Absent, Dropped
from orchestrator.devices.shell import ShellLink
from orchestrator.errors import InfrastructureError

if TYPE_CHECKING:
    from orchestrator.devices.adb_container import AdbContainer
    from orchestrator.engine.connection import Engine


class AdbLink(ShellLink):
    """Making one asks the server, with no engine, and raises Absent or Unusable unless the phone is ready.

    `client` gives an engine and the tag of the `adb` image on it. It is called at the first command, and only where
    a container could reach the server. Without it, commands go to the server straight from this host.
    """

    def __init__(self, serial: str | None = None, client: Callable[[], tuple[Engine, str]] | None = None) -> None:
        self._server = adb_server.configured()
        chosen = adb_server.choose(self._server.devices(), serial or os.environ.get("ANDROID_SERIAL") or None)
        super().__init__(chosen, "/data/local/tmp/orchestrator")
        self._client = client if sys.platform == "linux" else None
        self._container: AdbContainer | None = None

    @property
    def contained(self) -> bool:
        """Whether commands now go through the pinned client."""
        return self._container is not None

    def close(self) -> None:
        if self._container:
            self._container.close()
            self._container = None

    def _open(self) -> Channel:
        try:
            if self._client and not self._container:
                self._container = self._contain(self._client)
                self._client = self._client if self._container else None
            return (self._container or self._server).shell(self.name)
        except Absent as gone:  # It was there when this link was made.
            raise Dropped(f"the adb server at {self._server} has stopped", "Run `adb start-server`.") from gone

    def _contain(self, client: Callable[[], tuple[Engine, str]]) -> AdbContainer | None:
        from orchestrator.devices.adb_container import AdbContainer, Unsuitable

        if not (peer := self._server.peer()):
            return None
        try:
            return AdbContainer(*client(), self._server, peer)
        except (Absent, Dropped):
            raise
        except (Unsuitable, InfrastructureError) as why:
            progress.notice(f"Talking to the adb server from this host, and not from a container: {why}.")
            return None
