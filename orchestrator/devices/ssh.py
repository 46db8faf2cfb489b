"""A Linux board or a Mac elsewhere, through the host's OpenSSH client and the user's own configuration."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from orchestrator.devices.channel import SHELL, Channel, ProgramChannel
from orchestrator.devices.link import Absent, Unusable
from orchestrator.devices.shell import ShellLink
from orchestrator.errors import InfrastructureError, InputError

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
