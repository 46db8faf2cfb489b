"""Runs a container with no network, no privileges, read-only inputs and limits, which dies with us."""

from __future__ import annotations

import dataclasses
import os
import secrets
import shutil
import socket
import sys
import termios
import threading
import tty
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any

from docker.types import LogConfig, Mount
from docker.utils.socket import STDERR, frames_iter

from orchestrator import cancellation
from orchestrator.engine.client import ENGINE_ERRORS, engine_errors, retry_transient
from orchestrator.engine.connection import Engine
from orchestrator.engine.seal import ENVIRONMENT, Exit, Seal
from orchestrator.errors import InfrastructureError
from orchestrator.formats.logs import ClippedLog

MARKER = ".mounted"

# PID 1. We hold its standard input open, so end of file there means that we are gone.
_WATCHDOG = f"""
rm /out/{MARKER} || exit
exec 3<&0
(read -r _ <&3; kill -KILL -1) &
"$@" </dev/null 3<&-
exit
"""

# As `_WATCHDOG`, but what comes on standard input is passed on.
_WARM_WATCHDOG = f"""
rm /out/{MARKER} && mkfifo /tmp/.orders || exit
exec 3<&0 2>&1
(cat <&3 >/tmp/.orders; kill -KILL -1) &
(rm /tmp/.orders; exec "$@") </tmp/.orders 3<&-
exit
"""


def run(engine: Engine, seal: Seal) -> Exit:
    with finished(engine, seal) as ended:
        return ended


@contextmanager
def finished(engine: Engine, seal: Seal) -> Iterator[Exit]:
    """Runs it to its end. Leaving removes the container."""
    (seal.outputs / MARKER).touch()
    with engine_errors("run a container"), started(engine, seal, _WATCHDOG) as (container, stream):
        output = (data for _, data in frames_iter(stream, tty=False))
        yield ending(engine, container, seal, *follow(engine, container, output, seal.timeout))


def follow(engine: Engine, container: str, output: Iterable[bytes], timeout: float) -> tuple[bytes, bool]:
    """The log, and whether the container was killed for its time limit before `output` ended."""
    expired = threading.Event()

    def kill() -> None:
        with suppress(*ENGINE_ERRORS):
            engine.api.kill(container)

    def expire() -> None:
        expired.set()
        kill()

    log = ClippedLog()
    timer = threading.Timer(timeout, expire)
    timer.start()
    try:
        with cancellation.stopped_by(kill):
            for chunk in output:
                log.add(chunk)
    finally:
        timer.cancel()
    return bytes(log), expired.is_set()


def ending(engine: Engine, container: str, seal: Seal, log: bytes, timed_out: bool) -> Exit:
    """For a container whose output has ended."""
    status = engine.api.wait(container, timeout=60)["StatusCode"]
    state = engine.api.inspect_container(container)["State"]
    if status in (137, 143):  # An engine that is shutting down ends its containers this way, too.
        engine.address.client(timeout=10).close()
    if (seal.outputs / MARKER).exists() and not timed_out:
        raise InfrastructureError(
            f"the container could not use {seal.outputs}: {log.decode(errors='replace').strip()[:200]}",
            "The engine must be on this machine. Share ORCHESTRATOR_HOME with its VM, or move it.",
        )
    return Exit(status, log, timed_out, bool(state.get("OOMKilled")), memory_limit(engine, seal))


@contextmanager
def started(engine: Engine, seal: Seal, script: str, tty: bool = False) -> Iterator[tuple[str, socket.socket]]:
    """Yields a running container and its standard streams. `script` is PID 1, and "$@" is the command."""
    container = _create(engine, seal, script, tty)
    try:
        attached: Any = engine.api.attach_socket(container, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
        with getattr(attached, "_sock", attached).dup() as stream:
            stream.settimeout(None)
            engine.api.start(container)
            yield container, stream
    finally:
        with suppress(*ENGINE_ERRORS):  # If the engine is gone, the next session removes it.
            engine.api.remove_container(container, force=True)


@retry_transient
def _create(engine: Engine, seal: Seal, script: str, tty: bool) -> str:
    mounts = [Mount(inside, str(path), type="bind", read_only=True) for inside, path in seal.inputs.items()]
    mounts += [Mount(inside, str(path), type="bind") for inside, path in seal.writable.items()]
    confinement: dict[str, Any] = {
        "read_only": True,
        "tmpfs": {"/tmp": "exec,mode=1777"},
        "cap_drop": ["ALL"],
        # Root may read a project that belongs to someone else, here as on the host.
        "cap_add": ["DAC_OVERRIDE"] if os.getuid() == 0 else [],
        "group_add": [] if engine.rootless else [str(group) for group in os.getgroups()],
    }
    # Outputs must belong to the caller, who is root inside a rootless engine.
    user = "0:0" if engine.rootless else f"{os.getuid()}:{os.getgid()}"
    host = engine.api.create_host_config(
        network_mode="none",
        mounts=[*mounts, Mount("/out", str(seal.outputs), type="bind")],
        **({} if seal.installs else confinement),
        # Under SELinux the alternative is to relabel the user's files.
        security_opt=["no-new-privileges", "label=disable"],
        mem_limit=memory_limit(engine, seal),
        memswap_limit=memory_limit(engine, seal),
        pids_limit=4096,
        log_config=LogConfig(type="none"),
    )
    environment = [f"{name}={value}" for name, value in (ENVIRONMENT | dict(seal.environment)).items()]
    created = engine.api.create_container(
        seal.image,
        entrypoint=["/usr/bin/env", "-i", *environment, "/bin/sh", "-c", script, "step"],
        command=list(seal.command),
        user=None if seal.installs else user,
        hostname="sealed",
        working_dir="/tmp",
        stdin_open=True,
        tty=tty,
        labels=engine.labels,
        host_config=host,
        use_config_proxy=False,
    )
    return str(created["Id"])


def memory_limit(engine: Engine, seal: Seal) -> int:
    return seal.memory or engine.memory * 9 // 10


class WarmContainer(ExitStack):
    """Its first step starts at once. `is_ready` says whether it would take another."""

    def __init__(self, engine: Engine, seal: Seal) -> None:
        super().__init__()
        self.is_ready = False
        self._engine = engine
        self._sign = f"\x1e{secrets.token_hex(16)}".encode()
        self._status = 0
        self._seal = dataclasses.replace(seal, environment={**seal.environment, "STEP_SIGN": self._sign.decode()})
        (seal.outputs / MARKER).touch()
        with engine_errors("run a container"):
            self._id, self._stream = self.enter_context(started(engine, self._seal, _WARM_WATCHDOG))
        self._frames = frames_iter(self._stream, tty=False)

    def is_running(self) -> bool:
        with engine_errors("look up a container"):
            return bool(self._engine.api.containers(quiet=True, filters={"id": self._id}))

    def step(self, timeout: float) -> Exit:
        with engine_errors("run a container"):
            if self.is_ready:
                self._stream.sendall(b"\n")
            self.is_ready = False
            log, timed_out = follow(self._engine, self._id, self._until_the_sign(), timeout)
            if self.is_ready and not timed_out:
                return Exit(self._status, log, False, False, memory_limit(self._engine, self._seal))
            self.is_ready = False
            return ending(self._engine, self._id, self._seal, log, timed_out)

    def _until_the_sign(self) -> Iterator[bytes]:
        held = b""
        for _, data in self._frames:
            held += data
            before, sign, status = held.partition(self._sign)
            if sign and status:
                self.is_ready = True
                self._status = int(status[:1])
                held = before
                break
            yield held[: -len(self._sign)]
            held = held[-len(self._sign) :]
        yield held


def interact(engine: Engine, seal: Seal) -> int:
    """Runs the seal's command on our standard streams, with no time limit, and returns its status."""
    terminal = sys.stdin.isatty() and sys.stdout.isatty()
    with (
        engine_errors("open a shell"),
        started(engine, seal, 'exec "$@"', terminal) as (container, stream),
        _raw_terminal() if terminal else nullcontext(),
    ):
        if terminal:
            size = shutil.get_terminal_size()
            with suppress(*ENGINE_ERRORS):  # A short command may be over already.
                engine.api.resize(container, size.lines, size.columns)
        threading.Thread(target=_forward_input, args=(stream,), daemon=True).start()
        for channel, data in frames_iter(stream, tty=terminal):
            output = sys.stderr if channel == STDERR else sys.stdout
            output.buffer.write(data)
            output.flush()
        return int(engine.api.wait(container, timeout=60)["StatusCode"])


def _forward_input(stream: socket.socket) -> None:
    with suppress(OSError):
        while data := os.read(sys.stdin.fileno(), 4096):
            stream.sendall(data)
        stream.shutdown(socket.SHUT_WR)


@contextmanager
def _raw_terminal() -> Iterator[None]:
    before = termios.tcgetattr(sys.stdin)
    tty.setraw(sys.stdin)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSADRAIN, before)
