"""A phone, through the user's adb server, in its protocol. Unlike adb and adbutils, this starts and kills no server."""

from __future__ import annotations

import os
import re
import socket
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from orchestrator.devices.link import CHUNK, PATIENCE, SHELL, Absent, Channel, Dropped, Unusable
from orchestrator.devices.shell import ShellLink
from orchestrator.errors import InputError

NO_SERIAL = "(no serial number)"
_SECONDS = 10
_HEADER = struct.Struct("<BI")  # A stream's number and a length.
_TCP = re.compile(r"tcp:(?:\[?(?P<host>.*?)\]?:)?(?P<port>[0-9]{1,5})")


@dataclass(frozen=True)
class Listed:
    serial: str
    state: str
    """`device` when it is ready."""

    @property
    def obstacle(self) -> Unusable | None:
        serial = self.serial
        state = self.state
        if state == "device":
            return None
        if state in ("unauthorized", "authorizing"):
            remedy = "Unlock it, and accept the prompt that allows USB debugging."
            return Unusable(state, f"{serial} has not authorized this computer", remedy)
        if state in ("offline", "connecting"):
            return Unusable(state, f"{serial} is offline", "Plug it in again, or run `adb reconnect offline`.")
        if state.startswith("no permissions"):
            remedy = "Install Android's udev rules, join the group plugdev, and plug it in again."
            return Unusable("no permissions", f"the adb server has no permission to open {serial}", remedy)
        return Unusable(state, f"{serial} is in state '{state}'", "Start it into Android.")


@dataclass(frozen=True)
class Server:
    """`address` is a host and a port, or the path of a socket."""

    address: tuple[str, int] | str

    def __str__(self) -> str:
        return self.address if isinstance(self.address, str) else f"{self.address[0]}:{self.address[1]}"

    @property
    def is_local(self) -> bool:
        return isinstance(self.address, str) or self.address[0].strip("[]") in ("127.0.0.1", "localhost", "::1")

    def devices(self) -> list[Listed]:
        with self._asking("host:devices") as connection:
            rows = (line.partition("\t") for line in _text(connection).splitlines())
            return [Listed(serial, state) for serial, _, state in rows]

    def shell(self, serial: str) -> Channel:
        transport = "host:transport-any" if serial == NO_SERIAL else f"host:transport:{serial}"
        with self._asking(transport, f"shell,v2,raw:{SHELL}") as connection:
            return _PacketChannel(connection.dup())

    @contextmanager
    def _asking(self, *requests: str) -> Iterator[socket.socket]:
        with self._connect() as connection:
            try:
                for request in map(str.encode, requests):
                    connection.sendall(b"%04x%s" % (len(request), request))
                    if (answer := _exactly(connection, 4)) == b"FAIL":
                        raise Dropped(f"adb lost the device: {_text(connection).strip()}", "Check its cable.")
                    if answer != b"OKAY":
                        raise ValueError(answer)
                yield connection
            except ValueError as error:
                remedy = "Check ADB_SERVER_SOCKET and ANDROID_ADB_SERVER_PORT."
                raise Unusable("no server", f"what listens at {self} is not an adb server", remedy) from error
            except OSError as error:
                raise Dropped(f"the adb server at {self} stopped answering", "Check it with `adb devices`.") from error

    def _connect(self) -> socket.socket:
        try:
            if not isinstance(self.address, str):
                return socket.create_connection(self.address, _SECONDS)
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(_SECONDS)
                connection.connect(self.address)
                return connection.dup()
        except (OSError, UnicodeError) as error:
            raise Absent(
                f"no phone is attached: no adb server listens at {self}", "Plug one in, and run `adb start-server`."
            ) from error


class _PacketChannel:
    """adb's shell protocol. Each packet names its stream: 0 is stdin, 1 stdout and 2 stderr."""

    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(PATIENCE)
        self._socket = connection
        self._unsent = b""
        self._received = bytearray()
        self._complaints = bytearray()

    def send(self, data: bytes) -> int:
        # Until its whole packet has gone, the caller offers the same data again.
        self._unsent = self._unsent or _HEADER.pack(0, len(data)) + data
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
        start = _HEADER.size
        if len(self._received) < start:
            return None
        stream, length = _HEADER.unpack_from(self._received)
        if len(self._received) < start + length:
            return None
        data = bytes(self._received[start : start + length])
        del self._received[: start + length]
        return stream, data

    def close(self) -> str:
        self._socket.close()
        return self._complaints.decode(errors="replace").strip()


class AdbLink(ShellLink):
    """Making one asks the server, and raises Absent or Unusable unless the phone is ready."""

    def __init__(self, serial: str | None = None) -> None:
        self._server = configured()
        chosen = choose(self._server.devices(), serial or os.environ.get("ANDROID_SERIAL") or None)
        super().__init__(chosen, "/data/local/tmp/orchestrator")

    def close(self) -> None:
        """Each command has a connection of its own."""

    def _open(self) -> Channel:
        try:
            return self._server.shell(self.name)
        except Absent as gone:  # It was there when this link was made.
            raise Dropped(f"the adb server at {self._server} has stopped", "Run `adb start-server`.") from gone


def configured() -> Server:
    """The server that the user's own `adb` would talk to."""
    host = os.environ.get("ANDROID_ADB_SERVER_ADDRESS", "")
    port = os.environ.get("ANDROID_ADB_SERVER_PORT") or "5037"
    given = os.environ.get("ADB_SERVER_SOCKET")
    kind, _, path = (given or "").partition(":")
    if path and kind in ("localfilesystem", "local", "localabstract"):
        return Server(f"\0{path}" if kind == "localabstract" else path)
    tcp = _TCP.fullmatch(given or f"tcp:{host}:{port}")
    if tcp and 0 < int(tcp["port"]) < 65536:
        return Server((tcp["host"] or "127.0.0.1", int(tcp["port"])))
    if given:
        raise InputError(f"ADB_SERVER_SOCKET is {given!r}", "Write it as tcp:HOST:PORT or localfilesystem:PATH.")
    raise InputError(f"ANDROID_ADB_SERVER_PORT is {port!r}", "Set it to a port number, or unset it.")


def choose(listed: Sequence[Listed], serial: str | None) -> str:
    """The serial of the one device that is meant, if it is ready."""
    serials = ", ".join(device.serial for device in listed)
    meant = [device for device in listed if serial in (None, device.serial)]
    if not listed:
        raise Absent("no phone is attached", "Plug one in, and turn on USB debugging in its developer options.")
    if not meant:
        raise Absent(f"{serial} is not attached", f"Plug it in, or choose one that is: {serials}.")
    if len(meant) > 1 and serial:
        raise Unusable("ambiguous", f"{len(meant)} devices have the serial {serial}", "Unplug all but one.")
    if len(meant) > 1:
        remedy = "Name one as the target's `serial`, or in ANDROID_SERIAL."
        raise Unusable("ambiguous", f"several devices are attached, and none is chosen: {serials}", remedy)
    if obstacle := meant[0].obstacle:
        raise obstacle
    return meant[0].serial


def _text(connection: socket.socket) -> str:
    return _exactly(connection, int(_exactly(connection, 4), 16)).decode(errors="replace")


def _exactly(connection: socket.socket, count: int) -> bytes:
    data = b""
    while len(data) < count:
        if not (more := connection.recv(count - len(data))):
            raise ConnectionResetError
        data += more
    return data
