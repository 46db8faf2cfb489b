"""Links to any machine on which `sh` can be started: this host, and a board or a Mac through OpenSSH."""

from __future__ import annotations

import os
import re
import secrets
import shlex
import shutil
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator import digests, files, progress
from orchestrator.devices import scripts
from orchestrator.devices.link import CHUNK, SHELL, Absent, Channel, Completed, Dropped, Full, ProgramChannel, Unusable
from orchestrator.devices.scripts import Conversation, Ended
from orchestrator.errors import InfrastructureError, InputError
from orchestrator.formats.logs import ClippedLog

_GRACE_SECONDS = 20
_ANNOUNCED_BYTES = 8 << 20

# ssh may paste these into a ProxyCommand, so they hold nothing that a shell would read.
_USER = r"(?:\w[\w.@+-]*@)?"
_DESTINATION = re.compile(
    rf"{_USER}[\w:][\w.:%-]*|ssh://{_USER}(?:\w[\w.-]*|\[[0-9a-fA-F:.]+\])(?::(?P<port>\d{{1,5}}))?", re.ASCII
)
_OPTIONS = {
    "BatchMode": "yes",
    "ConnectTimeout": "15",
    "ServerAliveInterval": "10",
    "ServerAliveCountMax": "3",
    "ControlMaster": "auto",
    # If we are killed, the master leaves by itself after this many idle seconds.
    "ControlPersist": "30",
    "ClearAllForwardings": "yes",
    "RemoteCommand": "none",
}
_UNREACHABLE = re.compile(
    "Could not resolve hostname|Connection refused|timed out|No route to host|Network is unreachable|Host is down"
)


class ShellLink(ABC):
    def __init__(self, name: str, workspace_word: str) -> None:
        self.name = name
        self._workspace_word = workspace_word
        self._workspace: str | None = None
        self._reached = False

    @abstractmethod
    def _open(self) -> Channel: ...

    @abstractmethod
    def close(self) -> None: ...

    def _refusal(self, complaint: str) -> InfrastructureError:
        """Why no shell started, on a link that has never worked."""
        return self._dropped(complaint)

    def run(
        self, command: Sequence[str], *, timeout: float, folder: str | None = None, environment: Mapping[str, str] = {}
    ) -> Completed:
        output = ClippedLog()
        with self._talking(scripts.run(command, timeout + _GRACE_SECONDS, folder, environment)) as shell:
            if (status := shell.status(output.add, timeout)) is not None:
                with suppress(Ended):  # The result is already whole.
                    shell.say(b"done\n")
                return Completed(status, bytes(output), timed_out=False)
            # Only an answer tells a slow command from a silent link.
            shell.say(b"stop\n")
            if shell.status(output.add, _GRACE_SECONDS) is None:
                raise Ended
            return Completed(scripts.KILLED, bytes(output), timed_out=True)

    def push(self, local: Path, remote: str, sha256: str) -> None:
        size = local.stat().st_size
        status, said = self._ask(scripts.prepare(remote, sha256, size))
        if status == scripts.MISSING:
            status, said = self._send(local, remote, sha256, size)
        if status == scripts.NO_ROOM or "No space left" in said or "quota exceeded" in said:
            free = f", and {int(said) * 1024 / 1e6:,.1f} MB are free" if said.isdigit() else ""
            raise Full(
                f"{self.name} is full: {remote} takes {size / 1e6:,.1f} MB{free}",
                f"Free some space on it. Everything in {self.workspace()} can be deleted between runs.",
            )
        if status == scripts.DAMAGED:
            if digests.of_file(local) != sha256:
                raise InfrastructureError(f"{local} changed during the run", "Run it again.")
            raise self._damaged(remote)
        if status:
            raise self._unwritable(remote, said)

    def pull(self, remote: str, local: Path) -> None:
        with files.replacing(local) as partial, tempfile.TemporaryFile(dir=local.parent) as received:
            with self._talking(scripts.send(remote)) as shell:
                status = shell.status(received.write)
            if status:
                raise InfrastructureError(f"{self.name} has no readable file {remote}", "Run it again.")
            received.seek(0)
            sha256 = received.readline().decode(errors="replace").strip()
            with partial.open("wb") as file:
                shutil.copyfileobj(received, file)
            if digests.of_file(partial) != sha256:
                raise self._damaged(remote)

    def workspace(self) -> str:
        if self._workspace is None:
            status, said = self._ask(scripts.make_workspace(self._workspace_word))
            if status:
                raise self._unwritable("our folder", said)
            self._workspace = said
        return self._workspace

    def _send(self, local: Path, remote: str, sha256: str, size: int) -> tuple[int | None, str]:
        output = bytearray()
        with (
            _transfer(f"send {remote.rpartition('/')[2]} to {self.name}", size) as activity,
            local.open("rb") as file,
            self._talking(scripts.receive(remote, sha256, size, secrets.token_hex(8))) as shell,
        ):
            while chunk := file.read(min(CHUNK, size - activity.done_bytes)):
                shell.say(chunk)
                activity.done_bytes += len(chunk)
            if activity.done_bytes < size:
                return scripts.DAMAGED, ""
            return shell.status(output.extend), output.decode(errors="replace").strip()

    def _ask(self, script: str) -> tuple[int | None, str]:
        output = bytearray()
        with self._talking(script) as shell:
            return shell.status(output.extend), output.decode(errors="replace").removesuffix("\n")

    @contextmanager
    def _talking(self, script: str) -> Iterator[Conversation]:
        channel = self._open()
        try:
            shell = Conversation(channel)
            shell.begin(script)
            self._reached = True
            yield shell
            return
        except Ended:
            pass
        finally:
            complaint = channel.close()
        raise self._dropped(complaint) if self._reached else self._refusal(complaint)

    def _dropped(self, complaint: str) -> Dropped:
        detail = f": {complaint.splitlines()[-1]}" if complaint else ""
        return Dropped(
            f"the link to {self.name} dropped{detail}",
            "Check its cable or network, and that it stays awake. Then run the same command again.",
        )

    def _damaged(self, remote: str) -> Dropped:
        return Dropped(
            f"{remote} was damaged on its way to or from {self.name}",
            "Try another cable or network, and check that the device has sha256sum or shasum.",
        )

    def _unwritable(self, what: str, said: str) -> InfrastructureError:
        kind = Full if "No space left" in said else InfrastructureError
        return kind(
            f"{what} cannot be written on {self.name}: {said or 'a folder is in its place'}",
            "Check the folder's permissions and free space there.",
        )


@contextmanager
def _transfer(label: str, size: int) -> Iterator[progress.Activity]:
    """Small files would only clutter the display."""
    if size < _ANNOUNCED_BYTES:
        yield progress.Activity(label, size)
    else:
        with progress.activity(label, size) as activity:
            yield activity


class LocalLink(ShellLink):
    """Commands inherit our environment."""

    def __init__(self, workspace: Path) -> None:
        super().__init__("this host", shlex.quote(str(workspace.absolute())))

    def _open(self) -> Channel:
        return ProgramChannel(["/bin/sh"])

    def close(self) -> None:
        """Nothing outlives a command."""


class SshLink(ShellLink):
    """Connects on first use. That raises Absent if nothing answers, and Unusable if we are not let in."""

    def __init__(self, destination: str) -> None:
        form = _DESTINATION.fullmatch(destination)
        one_colon = destination.count(":") == 1 and not destination.startswith("ssh://")
        if not form or one_colon or not 0 < int(form["port"] or 22) < 65536:
            raise InputError(
                f"{destination!r} is not an ssh destination", "Write it as [user@]host or ssh://user@host:port."
            )
        super().__init__(destination, '"${XDG_CACHE_HOME:-$HOME/.cache}/orchestrator-device"')
        config = os.environ.get("ORCHESTRATOR_SSH_CONFIG")
        if config and not os.access(config, os.R_OK):
            raise InputError(f"ORCHESTRATOR_SSH_CONFIG names {config}, which cannot be read", "Correct or unset it.")
        self._config = ["-F", config] if config else []
        self._sockets: Path | None = None

    def close(self) -> None:
        if self._sockets:
            with suppress(subprocess.TimeoutExpired, FileNotFoundError):
                command = [*self._client(), "-O", "exit", "--", self.name]
                subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=10)
            shutil.rmtree(self._sockets, ignore_errors=True)
            self._sockets = None

    def _open(self) -> Channel:
        if not shutil.which("ssh"):
            raise InfrastructureError("this host has no `ssh`", "Install the OpenSSH client.")
        return ProgramChannel([*self._client(), "-T", "-a", "-x", "--", self.name, SHELL])

    def _client(self) -> list[str]:
        # A socket's path holds about 100 bytes, and a Mac's own temporary folder takes half of that.
        self._sockets = self._sockets or Path(tempfile.mkdtemp(prefix="orchestrator-ssh-", dir="/tmp"))
        options = _OPTIONS | {"ControlPath": str(self._sockets / "master")}
        return ["ssh", *self._config, *(f"-o{name}={value}" for name, value in options.items())]

    def _refusal(self, complaint: str) -> InfrastructureError:
        last = complaint.splitlines()[-1] if complaint else "no shell started"
        by_hand = " ".join(["ssh", *self._config, self.name])
        if "Host key verification failed" in complaint:
            return Unusable(
                "unknown host key",
                f"the host key of {self.name} is unknown, or has changed",
                f"Run `{by_hand}` once, and check the key that it shows.",
            )
        if re.search(r"Permission denied \(|Too many authentication failures", complaint):
            return Unusable(
                "key refused",
                f"{self.name} refused your ssh key: {last}",
                "No password is asked for. Install your key with `ssh-copy-id`, or load it with `ssh-add`.",
            )
        if _UNREACHABLE.search(complaint):
            return Absent(
                f"{self.name} cannot be reached: {last}", "Check its name, that it is on, and that it runs sshd."
            )
        if re.search("Connection (reset|closed)|Broken pipe", complaint):
            return self._dropped(complaint)
        return Unusable("no shell", f"ssh to {self.name} failed: {last}", f"Check that `{by_hand} sh -c true` works.")
