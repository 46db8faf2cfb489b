"""The one thing that differs between links: how to get a two-way stream of bytes to a new `sh` on the machine."""

from __future__ import annotations

import socket
import struct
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


class PacketChannel:
    """A socket on which output comes in packets. `header` unpacks to a stream's number and a length.

    adb's shell protocol and an engine's `exec` both number stdout 1 and stderr 2.
    """

    def __init__(self, connection: socket.socket, header: struct.Struct, packs_input: bool) -> None:
        connection.settimeout(PATIENCE)
        self._socket = connection
        self._header = header
        self._packs_input = packs_input
        self._unsent = b""
        self._received = bytearray()
        self._complaints = bytearray()

    def send(self, data: bytes) -> int:
        if not self._packs_input:
            return self._socket.send(data)
        # Until its whole packet has gone, the caller offers the same data again.
        self._unsent = self._unsent or self._header.pack(0, len(data)) + data
        self._unsent = self._unsent[self._socket.send(self._unsent) :]
        return 0 if self._unsent else len(data)

    def receive(self) -> bytes:
        while True:
            while packet := self._packet():
                stream, data = packet
                if stream == 1 and data:
                    return data
                if stream == 2:
                    self._complaints += data
            if not (more := self._socket.recv(CHUNK)):
                return b""
            self._received += more

    def _packet(self) -> tuple[int, bytes] | None:
        start = self._header.size
        if len(self._received) < start:
            return None
        stream, length = self._header.unpack_from(self._received)
        if len(self._received) < start + length:
            return None
        data = bytes(self._received[start : start + length])
        del self._received[: start + length]
        return stream, data

    def close(self) -> str:
        with suppress(OSError):  # The engine's client holds the same connection, which closing alone leaves open.
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        return self._complaints.decode(errors="replace").strip()
