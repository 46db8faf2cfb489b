"""A phone and a board for the tests: the real adbd, adb server and sshd, in a container with no network.

The fixtures `phone` and `board` point this process, and all that it starts, at their device. Each test finds its
device empty and plugged in.
"""

import json
import os
import struct
import subprocess
from contextlib import ExitStack

import pytest

from tests import rig_images
from tests.relay import Relay
from tests.support import eventually

# No test may find a developer's own adb server, or the phone on it.
os.environ["ADB_SERVER_SOCKET"] = f"localfilesystem:{os.devnull}"
os.environ.pop("ANDROID_SERIAL", None)

# adbd lets anyone in, on every address and on vsock, which no network namespace confines.
_AF_VSOCK = 40
_SECCOMP = {
    "defaultAction": "SCMP_ACT_ALLOW",
    "syscalls": [
        {"names": ["socket"], "action": "SCMP_ACT_ERRNO",
         "args": [{"index": 0, "value": _AF_VSOCK, "op": "SCMP_CMP_EQ"}]},
        {"names": ["socketcall", "io_uring_setup"], "action": "SCMP_ACT_ERRNO"},
    ],
}  # fmt: skip

# PID 1. It starts nothing unless it is confined, and it ends when the test's process does.
_START = f"""
perl -e 'socket(S, {_AF_VSOCK}, 1, 0) and exit 1; exit($! != 1)' || exit
[ "$(wc -l </proc/net/route)" -le 1 ] || exit
umask 0
adb -L "$ADB_SERVER_SOCKET" server nodaemon &
socat UNIX-LISTEN:/rig/ssh.sock,fork EXEC:'/usr/sbin/sshd -i -f /rig/sshd_config',nofork &
umask 022
mkdir /vendor && ln -s /usr/bin/tr /vendor/tr  # Android's toybox has it, and Debian's does not.
env PATH=/rig/phone:/system/bin:/vendor ADBD_PORT=5555 /usr/sbin/adbd &
socat TCP-LISTEN:5601,bind=127.0.0.1,fork SYSTEM:'cat /rig/challenges; cat >/dev/null' &
socat TCP-LISTEN:5602,bind=127.0.0.1,fork SYSTEM:'cat >/dev/null' &
cat >/dev/null
"""
_SSHD = """\
HostKey /rig/host_key
AuthorizedKeysFile /rig/key.pub
StrictModes no
PasswordAuthentication no
KbdInteractiveAuthentication no
SetEnv PATH=/rig/board:/usr/bin
"""
_ANDROID = {
    "getprop": """case $1 in
        ro.product.cpu.abi) uname -m | sed s/aarch64/arm64-v8a/ ;;
        ro.product.model) echo "Rig <1>" ;;
        ro.build.fingerprint) echo rig/rig:16/1 ;;
    esac""",
}


class Rig:
    def __init__(self, engine, folder, stack):
        self.folder, self._api = folder, engine.api
        self._furnish()
        profile = folder / "seccomp.json"
        profile.write_text(json.dumps(_SECCOMP))
        host = self._api.create_host_config(
            network_mode="none",
            security_opt=[f"seccomp={profile if engine.name == 'Podman' else profile.read_text()}", "label=disable"],
            binds=[f"{folder}:/rig"],
            tmpfs={"/data/local/tmp": "exec,size=96m", "/home/board": "exec,size=96m,mode=777"},
            auto_remove=True,
        )
        self._container = self._api.create_container(
            rig_images.devices(engine),
            ["sh", "-c", _START],
            environment={"ADB_SERVER_SOCKET": "localfilesystem:/rig/adb.sock", "ADB_EMU": "0", "ADB_MDNS": "0"},
            stdin_open=True,
            labels=engine.labels,
            host_config=host,
        )["Id"]
        stack.callback(self._api.remove_container, self._container, force=True)
        self._lifeline = self._api.attach_socket(self._container, {"stdin": 1, "stream": 1})
        self._api.start(self._container)
        eventually(lambda: (folder / "adb.sock").exists() and (folder / "ssh.sock").exists(), 30)
        self.adb, self.ssh = Relay(folder / "adb.sock"), Relay(folder / "ssh.sock")
        stack.callback(self.adb.close)
        stack.callback(self.ssh.close)

    def _furnish(self):
        self.folder.chmod(0o755)
        for name in ("key", "host_key", "strangers_key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / name], check=True)
        (self.folder / "key.pub").chmod(0o644)
        (self.folder / "known_hosts").write_text(f"rig {(self.folder / 'host_key.pub').read_text()}")
        (self.folder / "sshd_config").write_text(_SSHD)
        # What a phone sends while its owner has not answered the prompt: one AUTH challenge after another.
        auth = int.from_bytes(b"AUTH", "little")
        (self.folder / "challenges").write_bytes(3 * (struct.pack("<6I", auth, 1, 0, 20, 0, ~auth % 2**32) + bytes(20)))

    def sh(self, script):
        """Runs as root in the container, by no link."""
        return self._api.exec_start(self._api.exec_create(self._container, ["sh", "-c", script])).decode()


class _Device:
    def __init__(self, rig, tools, disk):
        self.rig, self._disk, self._tools = rig, disk, rig.folder / tools
        self._tools.mkdir(exist_ok=True)
        for tool in self._tools.iterdir():
            tool.unlink()
        rig.sh(f"find {disk} -mindepth 1 -delete")

    def stand_in(self, name, script):
        """Puts a shell script first on the device's PATH."""
        (self._tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (self._tools / name).chmod(0o755)

    def processes(self, text):
        """The command lines on the device that hold `text`."""
        return [line for line in self.rig.sh("toybox ps -A -w -o args").splitlines() if text in line]

    def fill(self, leaving=0):
        self.rig.sh(f"cat /dev/zero >{self._disk}/ballast; truncate -s -{leaving} {self._disk}/ballast")


class Phone(_Device):
    """adbd, with mksh and toybox. Only its `getprop` is a stand-in."""

    serial, unauthorized, offline = "127.0.0.1:5555", "127.0.0.1:5601", "127.0.0.1:5602"

    def __init__(self, rig):
        super().__init__(rig, "phone", "/data/local/tmp")
        self.relay = rig.adb
        self.environment = {"ADB_SERVER_SOCKET": f"tcp:127.0.0.1:{rig.adb.port}"}
        for name, script in _ANDROID.items():
            self.stand_in(name, script)
        if self.rig.sh("adb devices").split()[4:] != [self.serial, "device"]:
            self.cut()

    def attach(self, serial, state):
        """Plugs in another device, and waits until the server shows it in that state."""
        self.rig.sh(f"timeout 0.5 adb connect {serial}")
        eventually(lambda: f"{serial}\t{state}" in self.rig.sh("adb devices"), 30)

    def cut(self, for_good=False):
        """Pulls the cable between the adb server and adbd, and unless `for_good` plugs it in again."""
        self.rig.sh("adb disconnect")
        if not for_good:
            eventually(lambda: "\tdevice" in self.rig.sh(f"adb connect {self.serial}; adb devices"), 30)


class Board(_Device):
    """sshd, with dash and GNU's tools. `stranger` offers a wrong key, and `impostor` has an unknown host key."""

    destination = "board"

    def __init__(self, rig):
        super().__init__(rig, "board", "/home/board")
        self.relay, config = rig.ssh, rig.folder / "ssh_config"
        self.relay.refusing = False
        self.relay.flowing.set()
        self.environment = {"ORCHESTRATOR_SSH_CONFIG": str(config)}
        config.write_text(
            f"Host stranger\n IdentityFile {rig.folder}/strangers_key\n"
            "Host impostor\n HostKeyAlias other\n"
            f"Host * !stranger\n IdentityFile {rig.folder}/key\n"
            f"Host *\n HostName 127.0.0.1\n Port {rig.ssh.port}\n User board\n IdentitiesOnly yes\n"
            f" IdentityAgent none\n HostKeyAlias rig\n UserKnownHostsFile {rig.folder}/known_hosts\n"
        )

    def cut(self, for_good=False):
        """Breaks every connection, and with `for_good` each new one too."""
        self.relay.refusing = for_good
        self.relay.cut()


@pytest.fixture(scope="session")
def rig(engine, tmp_path_factory):
    with ExitStack() as stack:
        yield Rig(engine, tmp_path_factory.mktemp("rig"), stack)


@pytest.fixture
def phone(rig, monkeypatch):
    return _pointed_at(Phone(rig), monkeypatch)


@pytest.fixture
def board(rig, monkeypatch):
    return _pointed_at(Board(rig), monkeypatch)


def _pointed_at(device, monkeypatch):
    for name, value in device.environment.items():
        monkeypatch.setenv(name, value)
    return device
