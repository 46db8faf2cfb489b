"""Connects this process's terminal, or its pipes, to a sealed container."""

from __future__ import annotations

import os
import shutil
import socket
import sys
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from docker.utils.socket import STDERR, frames_iter

from orchestrator.engine import containers
from orchestrator.engine.connection import Engine
from orchestrator.engine.faults import ENGINE_ERRORS, engine_errors
from orchestrator.engine.seal import Seal


def interact(engine: Engine, seal: Seal) -> int:
    """Runs the seal's command on our standard streams, with no time limit, and returns its status."""
    terminal = sys.stdin.isatty() and sys.stdout.isatty()
    with (
        engine_errors("open a shell"),
        containers.started(engine, seal, 'exec "$@"', terminal) as (container, stream),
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
