"""One script's exchange with one shell: what it prints between our marks, and the status that follows them."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable
from contextlib import suppress

from orchestrator import cancellation
from orchestrator.devices import scripts
from orchestrator.devices.channel import CHUNK, Channel

# Long enough for a slow board to hash a large model.
SILENCE_SECONDS = 300
_GREETING_SECONDS = 60
_STATUS_BYTES = len(b" 000\n")


class Ended(Exception):
    """The stream ended, or stalled, before the script did."""


class Conversation:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._mark = secrets.token_hex(16).encode()
        self._unread = b""

    def begin(self, script: str) -> None:
        """Returns once the script runs. What a login prints before that is dropped."""
        self.say(scripts.framed(script, self._mark.decode()))
        deadline = time.monotonic() + _GREETING_SECONDS
        while self._mark not in self._unread:
            if not self._listen(deadline):
                raise Ended
        self._unread = self._unread.partition(self._mark)[2]

    def say(self, data: bytes) -> None:
        deadline = time.monotonic() + SILENCE_SECONDS
        while data:
            cancellation.check()
            try:
                data = data[self._channel.send(data[:CHUNK]) :]
            except TimeoutError:
                if time.monotonic() > deadline:
                    raise Ended from None
            except OSError as error:
                raise Ended from error

    def status(self, sink: Callable[[bytes], object], seconds: float | None = None) -> int | None:
        """Hands the output to `sink`. None if `seconds` pass first; without them, only silence is limited."""
        deadline = None if seconds is None else time.monotonic() + seconds
        while True:
            found = self._unread.find(self._mark)
            # The end of what has come may be the start of a mark.
            safe = found if found >= 0 else max(0, len(self._unread) - len(self._mark))
            sink(self._unread[:safe])
            self._unread = self._unread[safe:]
            if found >= 0 and len(self._unread) >= len(self._mark) + _STATUS_BYTES:
                with suppress(ValueError):
                    return int(self._unread[len(self._mark) :][:_STATUS_BYTES])
                raise Ended
            if not self._listen(deadline or time.monotonic() + SILENCE_SECONDS):
                if deadline is None:
                    raise Ended
                return None

    def _listen(self, deadline: float) -> bool:
        while time.monotonic() < deadline:
            cancellation.check()
            try:
                data = self._channel.receive()
            except TimeoutError:
                continue
            except OSError as error:
                raise Ended from error
            if not data:
                raise Ended
            self._unread += data
            return True
        return False
