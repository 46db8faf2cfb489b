"""The pinned adb client, in one container that shares this host's network and dies with us."""

from __future__ import annotations

import os
import re
import socket
import struct
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from docker.types import LogConfig

from orchestrator.devices.adb_server import NO_SERIAL, Server
from orchestrator.devices.channel import SHELL, Channel, PacketChannel
from orchestrator.devices.link import Dropped
from orchestrator.engine.connection import Engine
from orchestrator.engine.faults import ENGINE_ERRORS, blaming_engine

_BOOT, _NETWORK = "/proc/sys/kernel/random/boot_id", "/proc/self/ns/net"


class Unsuitable(Exception):
    """The container must not be used with this server. The message says why."""


class AdbContainer:
    def __init__(self, engine: Engine, image: str, server: Server, peer: tuple[str, int]) -> None:
        self._engine, self._server = engine, server
        # adb starts a server of its own when `localhost` has none, but never for a numeric address.
        host = f"[{peer[0]}]" if ":" in peer[0] else peer[0]
        self._adb = ["adb", "-L", f"tcp:{host}:{peer[1]}"]
        with ExitStack() as stack, blaming_engine("start adb"):
            self._container = self._start(image, stack)
            self._version = self._vet()
            self._stack = stack.pop_all()

    def shell(self, serial: str) -> Channel:
        # The user may have started another server since, which a client of the wrong version would kill.
        if self._server.version() != self._version:
            raise Dropped(f"the adb server at {self._server} was replaced during the run", "Run it again.")
        command = [*self._adb, *([] if serial == NO_SERIAL else ["-s", serial]), "shell", "-T", "-e", "none", SHELL]
        with blaming_engine("run adb"):
            started = self._engine.api.exec_create(self._container, command, stdin=True)
            connection = _own(self._engine.api.exec_start(started["Id"], socket=True))
        return PacketChannel(connection, struct.Struct(">BxxxI"), packs_input=False)

    def close(self) -> None:
        self._stack.close()

    def _start(self, image: str, stack: ExitStack) -> str:
        api = self._engine.api
        host = api.create_host_config(
            network_mode="host",
            read_only=True,
            tmpfs={"/tmp": "mode=1777"},
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            log_config=LogConfig(type="none"),
            auto_remove=True,
        )
        created = api.create_container(
            image,
            ["cat"],  # We hold its standard input open, so it ends when we do.
            user="0:0" if self._engine.rootless else f"{os.getuid()}:{os.getgid()}",
            environment={"HOME": "/tmp"},
            stdin_open=True,
            labels=self._engine.labels,
            host_config=host,
            use_config_proxy=False,
        )
        container = str(created["Id"])
        stack.callback(self._remove, container)
        stack.enter_context(_own(api.attach_socket(container, {"stdin": 1, "stdout": 1, "stream": 1})))
        api.start(container)
        return container

    def _remove(self, container: str) -> None:
        with suppress(*ENGINE_ERRORS):
            self._engine.api.remove_container(container, force=True)

    def _vet(self) -> int:
        """Without a word to any server: in a VM or on another machine, the same address is someone else's."""
        asked = self._engine.api.exec_create(
            self._container, ["sh", "-c", f"cat {_BOOT}; readlink {_NETWORK}; adb version"]
        )
        said = self._engine.api.exec_start(asked["Id"]).decode(errors="replace")
        if said.split()[:2] != [Path(_BOOT).read_text().strip(), str(Path(_NETWORK).readlink())]:
            raise Unsuitable("the engine does not share this host's network")
        client, server = re.search(r"Bridge version \d+\.\d+\.(\d+)", said), self._server.version()
        if not client or int(client[1]) != server:
            raise Unsuitable(f"the server speaks protocol {server}, and the pinned client {client and client[1]}")
        return server


def _own(attached: Any) -> socket.socket:
    connection: socket.socket = getattr(attached, "_sock", attached).dup()
    return connection
