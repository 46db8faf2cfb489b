"""A sealed container that takes one step after another, as guest/watch_forks.py describes."""

from __future__ import annotations

import dataclasses
import secrets
from collections.abc import Iterator
from contextlib import ExitStack

from docker.utils.socket import frames_iter

from orchestrator.engine import containers
from orchestrator.engine.connection import Engine
from orchestrator.engine.faults import blaming_engine
from orchestrator.engine.seal import Exit, Seal

# As the watchdog of `containers`, but what comes on standard input is passed on.
_WATCHDOG = f"""
rm /out/{containers.MARKER} && mkfifo /tmp/.orders || exit
exec 3<&0 2>&1
(cat <&3 >/tmp/.orders; kill -KILL -1) &
(rm /tmp/.orders; exec "$@") </tmp/.orders 3<&-
exit
"""


class WarmContainer(ExitStack):
    """Its first step starts at once. `is_ready` says whether it would take another."""

    def __init__(self, engine: Engine, seal: Seal) -> None:
        super().__init__()
        self.is_ready = False
        self._engine, self._sign, self._status = engine, f"\x1e{secrets.token_hex(16)}".encode(), 0
        self._seal = dataclasses.replace(seal, environment={**seal.environment, "STEP_SIGN": self._sign.decode()})
        (seal.outputs / containers.MARKER).touch()
        with blaming_engine("run a container"):
            self._id, self._stream = self.enter_context(containers.started(engine, self._seal, _WATCHDOG))
        self._frames = frames_iter(self._stream, tty=False)

    def is_running(self) -> bool:
        with blaming_engine("look up a container"):
            return bool(self._engine.api.containers(quiet=True, filters={"id": self._id}))

    def step(self, timeout: float) -> Exit:
        with blaming_engine("run a container"):
            if self.is_ready:
                self._stream.sendall(b"\n")
            self.is_ready = False
            log, timed_out = containers.follow(self._engine, self._id, self._until_the_sign(), timeout)
            if self.is_ready and not timed_out:
                return Exit(self._status, log, False, False, containers.memory_limit(self._engine, self._seal))
            self.is_ready = False
            return containers.ending(self._engine, self._id, self._seal, log, timed_out)

    def _until_the_sign(self) -> Iterator[bytes]:
        held = b""
        for _, data in self._frames:
            held += data
            before, sign, status = held.partition(self._sign)
            if sign and status:
                self.is_ready, self._status, held = True, int(status[:1]), before
                break
            yield held[: -len(self._sign)]
            held = held[-len(self._sign) :]
        yield held
