"""The shell text that a link sends, and how its answers are read. It keeps to what dash, bash 3 and mksh share."""

from __future__ import annotations

import math
import posixpath
import re
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from shlex import join, quote

from orchestrator import cancellation
from orchestrator.devices.link import CHUNK, Channel

MISSING = 71
NO_ROOM = 72
DAMAGED = 73
UNWRITABLE = 74
KILLED = 137

# A process group is not enough: Ninja, for one, gives each child a group of its own.
# Each process is stopped when found, so that none can fork its way out.
# A Mac's bash 3.2 misreads a `case` inside `$( )`, hence the second function.
_KILL_TREE = """
family() { ps -A -o pid,ppid || cat /proc/[0-9]*/stat | sed 's/ (.*) . / /'; }
with_children() {
  while read -r pid parent _; do
    case $found in *" $pid "*) ;; *" $parent "*) found="$found$pid " ;; esac
  done
  echo "$found"
}
kill_tree() {
  found=" $* " known=
  while [ "$found" != "$known" ]; do
    known=$found
    kill -s STOP $found
    found=$(family | with_children)
    found=${found:-$known}
  done
  kill -s KILL $found
}
"""

_DIGEST = """
digest() {
  if command -v sha256sum >/dev/null; then sum=$(sha256sum <"$1"); else sum=$(shasum -a 256 <"$1"); fi
  echo "${sum%% *}"
}
"""

# Long enough for a slow board to hash a large model.
SILENCE_SECONDS = 300
_GREETING_SECONDS = 60
_STATUS_BYTES = len(b" 000\n")


def framed(script: str, mark: str) -> bytes:
    """The braces make the shell read all of it before it starts, so what is sent after `mark` is left for it."""
    finish = f"finish() {{ printf '%s %03d\\n' {mark} \"$1\"; }}"
    return f"{{\n{finish}\nprintf %s {mark}\n{script}\nexit\n}} 2>/dev/null\n".encode(errors="surrogateescape")


def run(command: Sequence[str], limit: float, folder: str | None, environment: Mapping[str, str]) -> str:
    """The shell waits for a line from us. `done` lets it go; any other, or the end of input, kills the command.

    `limit` is for a link that goes silent with no end of input.
    """
    if odd := [name for name in environment if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)]:
        raise ValueError(f"not the name of a variable: {odd[0]!r}")
    if not command or any("\0" in word for word in (*command, *environment.values(), folder or "")):
        raise ValueError(f"not a command: {command!r}")
    steps = [
        "exec 2>&1",
        *([f"cd -- {quote(folder)}"] if folder else []),
        *(f"export {name}={quote(value)}" for name, value in environment.items()),
        f"exec {join(command)}",
    ]
    return f"""{_KILL_TREE}
( ({" && ".join(steps)}); finish $? ) </dev/null &
job=$!
trap '' HUP PIPE
( sleep {math.ceil(min(limit, 1e8))} && kill_tree $job ) </dev/null >/dev/null &
timer=$!
read -r word
[ "$word" = done ] || {{ kill_tree $job; finish {KILLED}; }}
kill -s KILL -- -$$ || kill_tree $timer
"""


def prepare(remote: str, sha256: str, size: int) -> str:
    """0 if the file is there already, MISSING if it can be sent, and NO_ROOM after the free kilobytes."""
    return f"""{_DIGEST}
file={quote(remote)} folder={quote(posixpath.dirname(remote) or ".")}
if [ -f "$file" ] && [ "$(digest "$file")" = {quote(sha256)} ] && chmod 755 "$file"; then finish 0; exit; fi
mkdir -p "$folder" 2>&1 || {{ finish {UNWRITABLE}; exit; }}
free=$(df -Pk "$folder" | sed -n '2s/.* \\([0-9][0-9]*\\)  *[0-9][0-9]*% .*/\\1/p')
if [ -n "$free" ] && [ $((free / 1024)) -lt {(size >> 20) + 1} ]; then echo "$free"; finish {NO_ROOM}; exit; fi
finish {MISSING}
"""


def receive(remote: str, sha256: str, size: int, unique: str) -> str:
    """Takes all `size` bytes even if it cannot write them, so that none is left to be read as a command."""
    partial = posixpath.join(posixpath.dirname(remote), f".{unique}.partial")
    source = f"head -c {size}" if size else "true"  # A Mac's head refuses a count of 0.
    return f"""{_DIGEST}
trap '' HUP PIPE
file={quote(remote)} partial={quote(partial)}
if ! {source} | {{ cat >"$partial" || {{ cat >/dev/null; false; }}; }} 2>&1; then status={UNWRITABLE}
elif [ "$(digest "$partial")" != {quote(sha256)} ]; then status={DAMAGED}
elif [ ! -d "$file" ] && chmod 755 "$partial" 2>&1 && mv -f "$partial" "$file" 2>&1; then status=0
else status={UNWRITABLE}
fi
rm -f "$partial"
finish $status
"""


def send(remote: str) -> str:
    """The file's hash on a line, and then the file."""
    return f"""{_DIGEST}
file={quote(remote)}
if [ -f "$file" ] && digest "$file" && cat <"$file"; then finish 0; else finish {MISSING}; fi
"""


def make_workspace(word: str) -> str:
    """`word` is shell text of our own, which may name the machine's variables."""
    return f'folder={word}\n{{ mkdir -p "$folder" && chmod 700 "$folder" && cd "$folder" && pwd; }} 2>&1\nfinish $?'


class Ended(Exception):
    """The stream ended, or stalled, before the script did."""


class Conversation:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._mark = secrets.token_hex(16).encode()
        self._unread = b""

    def begin(self, script: str) -> None:
        """Returns once the script runs. What a login prints before that is dropped."""
        self.say(framed(script, self._mark.decode()))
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
