"""What can be done on another machine, how reaching it fails, and the byte streams that carry a link."""

from __future__ import annotations

import secrets
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from orchestrator.errors import InfrastructureError

_SECONDS = 60

# `exec` makes the shell the leader of the process group that sshd and adbd start for each command.
SHELL = "exec sh"


@dataclass(frozen=True)
class Completed:
    """`output` is stdout and stderr together, clipped in the middle if huge. A signal's status is 128 + its number."""

    status: int
    output: bytes
    timed_out: bool

    @property
    def text(self) -> str:
        return self.output.decode(errors="replace")


class Dropped(InfrastructureError):
    """The link broke before the work was known to have ended. Trying again may succeed."""


class Absent(InfrastructureError):
    """The device is not there at all, so an optional experiment on it is skipped."""


class Unusable(InfrastructureError):
    """The device is there, but lets nobody in. `state` says why in a word or two."""

    def __init__(self, state: str, message: str, remedy: str) -> None:
        super().__init__(message, remedy)
        self.state = state


class Full(InfrastructureError):
    """The device has no room for a file."""


class Link(Protocol):
    """Every method may raise Dropped, and may be called again afterwards."""

    name: str

    def run(
        self, command: Sequence[str], *, timeout: float, folder: str | None = None, environment: Mapping[str, str] = {}
    ) -> Completed:
        """Arguments stay text. The command and its children die at the time limit, with the link, and with us."""

    def push(self, local: Path, remote: str, sha256: str) -> None:
        """Afterwards `remote` is an executable file with that hash. It is sent only if it was not."""

    def pull(self, remote: str, local: Path) -> None:
        """`local` appears whole and checked by hash, or not at all."""

    def workspace(self) -> str:
        """The absolute path of a private folder of ours, which exists."""

    def close(self) -> None: ...


def ask(link: Link, questions: Mapping[str, str]) -> dict[str, str]:
    """Each question is shell text of our own. Its answer is what it prints, or empty."""
    mark = secrets.token_hex(8)
    script = "".join(f"{{ {text}; }} 2>/dev/null; echo {mark}\n" for text in questions.values())
    answers = link.run(["sh", "-c", script], timeout=_SECONDS).text.split(f"{mark}\n")[:-1]
    return dict.fromkeys(questions, "") | dict(zip(questions, map(str.strip, answers), strict=False))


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
