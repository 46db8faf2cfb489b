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
from typing import IO, Any

from orchestrator import cancellation, digests
from orchestrator.devices import locks
from orchestrator.devices.link import Absent
from orchestrator.errors import InfrastructureError
from orchestrator.formats import logs

_GRACE_SECONDS = 1
_LOG_LIMIT = 64 << 20
_LAST_WORDS = re.compile(logs.LAST_WORDS.encode(), re.MULTILINE)


@dataclass(frozen=True)
class Flasher:
    """`folder` is where the command runs."""

    command: Sequence[str]
    folder: Path
    port: str | None
    baud: int

    def check(self) -> None:
        if not shutil.which(self.folder / self.command[0] if "/" in self.command[0] else self.command[0]):
            raise Absent(f"there is no program {self.command[0]} to flash with", "Install it, or fix `run`.")
        if self.port and not (self.folder / self.port).exists():
            raise Absent(f"there is no serial port {self.port}", "Plug the board in, or fix `serial`.")

    def run(self, elf: Path, banner: str | None, timeout: float) -> tuple[bytes, bool]:
        """The firmware's log, and whether the time ran out. The files for {hex} and {bin} lie beside the ELF."""

        def file(found: re.Match[str]) -> str:
            if not (path := elf.with_suffix(f".{found[1]}")).is_file():
                raise InfrastructureError(f"the build made no {path.name}, so the board was not flashed", "Use {elf}.")
            return str(path)

        command = [re.sub(r"\{(elf|hex|bin)\}", file, word) for word in self.command]
        name = os.path.realpath(self.folder / self.port) if self.port else shlex.join(self.command)
        with locks.held(digests.of_json(name), self.port or "the board"), ExitStack() as stack:
            serial = stack.enter_context(self._listening()) if self.port else None
            return self._follow(stack.enter_context(self._started(command)), serial, banner, time.monotonic() + timeout)

    def _follow(
        self, flasher: subprocess.Popen[bytes], serial: IO[bytes] | None, banner: str | None, deadline: float
    ) -> tuple[bytes, bool]:
        assert flasher.stdout
        heard = {stream: bytearray() for stream in (flasher.stdout, serial) if stream}
        said = heard[flasher.stdout]
        log = heard[serial or flasher.stdout]
        streams = list(heard)
        ended = False
        too_early = 0

        def own() -> bytes:
            """The firmware from before may speak too. Without a banner, only what follows the flashing counts."""
            start = log.rfind(banner.encode()) if banner else too_early
            return bytes(log[start:]) if start >= 0 else b""

        while streams and time.monotonic() < deadline and len(log) < _LOG_LIMIT:
            cancellation.check()
            is_flashing = bool(serial) and flasher.poll() is None
            for stream in select.select(streams, [], [], 0.1)[0]:
                with suppress(OSError):
                    if data := os.read(stream.fileno(), 1 << 16):
                        heard[stream] += data
                        continue
                if stream is serial:
                    raise InfrastructureError(f"the serial port {self.port} went away", "Check the board's cable.")
                streams.remove(stream)
            if serial and flasher.returncode:
                break
            if is_flashing:
                too_early = len(log)
            elif not ended and _LAST_WORDS.search(own()[-65536:]):
                ended = True
                deadline = time.monotonic() + _GRACE_SECONDS
        with suppress(subprocess.TimeoutExpired):
            flasher.wait(0 if streams else _GRACE_SECONDS)
        # With no port the command is also the monitor, which may rightly go on or fail once the firmware has spoken.
        if flasher.returncode != 0 and (serial or logs.read_firmware_log(own()).outcome == "never booted"):
            ending = "did not end in time" if flasher.returncode is None else f"exited with status {flasher.returncode}"
            raise self._not_flashed(ending, " ".join(said.decode(errors="replace").split())[-300:])
        timed_out = not ended and bool(streams)
        return own() or f"None of the {len(log):,} bytes heard came from this firmware.\n".encode(), timed_out

    def _not_flashed(self, ending: str, detail: str) -> InfrastructureError:
        return InfrastructureError(
            f"{self.command[0]} {ending}, so the board was not flashed: {detail}", "Check the board and `run`."
        )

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
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        try:
            process = subprocess.Popen(command, cwd=self.folder, start_new_session=True, **pipes)
        except OSError as error:
            raise self._not_flashed("did not start", error.strerror or "") from error
        with process:
            try:
                yield process
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
