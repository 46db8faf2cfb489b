"""A real board: flashed by the user's own command, and heard on its serial port or through that command's output."""

from __future__ import annotations

import os
import re
import select
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from orchestrator import cancellation, digests
from orchestrator.devices import holding
from orchestrator.devices.link import Absent
from orchestrator.errors import InfrastructureError
from orchestrator.formats.firmware_log import LAST_WORDS

_GRACE_SECONDS = 1
_LOG_LIMIT = 64 << 20
_LAST_WORDS = re.compile(LAST_WORDS.encode(), re.MULTILINE)
_BOOT = re.compile(rb"\*\*\* Booting Zephyr|^.*executorch:.* PTE (?:at|in|@)", re.MULTILINE)


@dataclass(frozen=True)
class Board:
    """`folder` is where the command runs."""

    command: Sequence[str]
    folder: Path
    port: str | None
    baud: int

    def check(self) -> None:
        if not shutil.which(self.folder / self.command[0] if "/" in self.command[0] else self.command[0]):
            raise Absent(f"there is no program {self.command[0]} to flash with", "Install it, or mend `run`.")
        if self.port and not (self.folder / self.port).exists():
            raise Absent(f"there is no serial port {self.port}", "Plug the board in, or mend `serial`.")

    def run(self, elf: Path, timeout: float) -> tuple[bytes, bool]:
        """The log, and whether the time ran out. The files for {hex} and {bin} lie beside the ELF."""
        command = [
            re.sub(r"\{(elf|hex|bin)\}", lambda found: str(elf.with_suffix(f".{found[1]}")), each)
            for each in self.command
        ]
        name = os.path.realpath(self.folder / self.port) if self.port else shlex.join(self.command)
        with holding.held(digests.of_json(name), self.port or "the board"), ExitStack() as stack:
            serial = stack.enter_context(self._listening()) if self.port else None
            return self._follow(stack.enter_context(self._started(command)), serial, time.monotonic() + timeout)

    def _follow(
        self, flasher: subprocess.Popen[bytes], serial: IO[bytes] | None, deadline: float
    ) -> tuple[bytes, bool]:
        assert flasher.stdout
        heard = {stream: bytearray() for stream in (flasher.stdout, serial) if stream}
        said, log, streams, ended = heard[flasher.stdout], heard[serial or flasher.stdout], list(heard), False
        while streams and time.monotonic() < deadline and len(log) < _LOG_LIMIT:
            cancellation.check()
            for stream in select.select(streams, [], [], 0.1)[0]:
                with suppress(OSError):
                    if data := os.read(stream.fileno(), 1 << 16):
                        heard[stream] += data
                        continue
                if stream is serial:
                    raise InfrastructureError(f"the serial port {self.port} went away", "Check the board's cable.")
                streams.remove(stream)
            # Until the flashing is over, it may be the firmware from before that speaks.
            is_new = not serial or flasher.poll() is not None
            if serial and flasher.returncode:
                break
            if not ended and is_new and _LAST_WORDS.search(_since_boot(log)[-65536:]):
                ended, deadline = True, time.monotonic() + _GRACE_SECONDS
        with suppress(subprocess.TimeoutExpired):
            flasher.wait(0 if streams else _GRACE_SECONDS)
        if (flasher.returncode and (serial or not _BOOT.search(log))) or (serial and flasher.returncode is None):
            ending = "did not end in time" if flasher.returncode is None else f"exited with status {flasher.returncode}"
            detail = " ".join(said.decode(errors="replace").split())[-300:]
            raise InfrastructureError(
                f"{self.command[0]} {ending}, so the board was not flashed: {detail}", "Check the board and `run`."
            )
        return _since_boot(log), not ended and bool(streams)

    @contextmanager
    def _listening(self) -> Iterator[IO[bytes]]:
        import serial

        try:
            port = serial.Serial(str(self.folder / (self.port or "")), self.baud, timeout=0)
        except (serial.SerialException, ValueError) as error:
            raise InfrastructureError(
                f"{self.port} cannot be opened: {error}", "Check its permissions and `baud`."
            ) from error
        with port, open(port.fileno(), "rb", buffering=0, closefd=False) as stream:
            port.reset_input_buffer()
            yield stream

    @contextmanager
    def _started(self, command: Sequence[str]) -> Iterator[subprocess.Popen[bytes]]:
        with subprocess.Popen(
            command,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process:
            try:
                yield process
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)


def _since_boot(log: bytearray) -> bytes:
    """A board may start its old firmware once more while it is being flashed."""
    return bytes(log[max(0, log.rfind(b"*** Booting Zephyr")) :])
