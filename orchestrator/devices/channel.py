"""The one thing that differs between links: how to get a two-way stream of bytes to a new `sh` on the machine."""

from __future__ import annotations

import socket
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

# `exec` makes the shell the leader of the process group that sshd and adbd start for each command.
SHELL = "exec sh"


class Channel(Protocol):
    """Sending and receiving wait for `PATIENCE` seconds at most, and then raise TimeoutError."""

    def send(self, data: bytes) -> int:
        """How many of the bytes were taken."""

    def receive(self) -> bytes:
        """Empty at the end of the stream."""

    def close(self) -> str:
        """Ends the shell's input. Returns whatever the carrier complained of."""


PATIENCE = 0.1
CHUNK = 1 << 18


class ProgramChannel:
    """The standard streams of a program on this host."""

    def __init__(self, command: Sequence[str]) -> None:
        # A file, since ssh's background master may keep a pipe open long after its client has gone.
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(PATIENCE)
        with theirs:
            # In its own session, Ctrl-C cannot end the program before it has cleaned up.
            self._process = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=self._complaints, start_new_session=True
            )

    def send(self, data: bytes) -> int:
        return self._socket.send(data)

    def receive(self) -> bytes:
        return self._socket.recv(CHUNK)

    def close(self) -> str:
        self._socket.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(3)
        self._process.kill()
        self._process.wait()
        with self._complaints as file:
            file.seek(0)
            return file.read().decode(errors="replace").strip()
