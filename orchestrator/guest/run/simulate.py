"""Boots firmware on a simulator, and stops that once the firmware has finished. The host reads the log."""

from __future__ import annotations

import json
import os
import re
import select
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

from orchestrator.guest import protocol

_GRACE_SECONDS = 1  # For the lines that follow a fault.
# Whatever its namespace and its parameters, which depend on the revision.
_EXECUTE = re.compile(r"_ZN(?:10executorch|5torch)(?:\d+[a-z_]+)*6Method7executeE\w*")
_THUMB = 1  # The lowest bit of a function's address.
_LR = 14
_PC = 15
_MASK_INTERRUPTS = "72b6"  # cpsid i
_UNMASK_INTERRUPTS = "62b6"  # cpsie i


def simulate(request: dict[str, Any]) -> dict[str, Any]:
    """The simulator's own messages stay out of `serial.log`, where they would pass for the firmware's."""
    command = request["command"]
    descriptors: tuple[int, ...] = ()
    counter = None
    if request["counts"]:
        counter = _InstructionCounter(protocol.IN / "firmware.elf")
        command = [*command, *counter.options]
        descriptors = counter.descriptors
    print("$", *command, flush=True)
    with (
        tempfile.TemporaryFile("w+", errors="replace") as messages,
        ThreadPoolExecutor(1) as pool,
        subprocess.Popen(
            command,
            env=os.environ | request["environment"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=messages,
            pass_fds=descriptors,
        ) as simulator,
    ):
        assert simulator.stdout
        counting = pool.submit(_count, counter, simulator) if counter else None
        has_finished = _follow(simulator.stdout, re.compile(request["last_words"].encode(), re.MULTILINE))
        simulator.kill()
        instructions = counting.result() if counting else None
        if not has_finished:  # The simulator itself may be at fault, so this must not be cached.
            messages.seek(0)
            print("", *(line.rstrip() for line in messages if "warning: " not in line), sep="\n")
            raise protocol.Failure("the simulator ended before the firmware did", kind="simulator ended")
    return {"instructions": instructions}


def _count(counter: _InstructionCounter, simulator: subprocess.Popen[bytes]) -> int | None:
    try:
        return counter.count()
    except Exception:
        simulator.kill()  # Its CPU stands still, which would pass for firmware that hangs.
        raise


def _follow(serial: IO[bytes], last_words: re.Pattern[bytes]) -> bool:
    """Whether the firmware printed its last line. QEMU never ends by itself, and an FVP does not after a fault."""
    line = b""
    deadline = None
    with (protocol.OUT / "serial.log").open("wb") as log:
        while deadline is None or time.monotonic() < deadline:
            if not select.select([serial], [], [], 0.1)[0]:
                continue
            if not (data := os.read(serial.fileno(), 1 << 16)):
                break
            log.write(data)
            sys.stdout.buffer.write(data)  # It is all that is left of a run that meets its time limit.
            sys.stdout.buffer.flush()
            if deadline is None and last_words.search(line + data):
                deadline = time.monotonic() + _GRACE_SECONDS
            line = (line + data).rpartition(b"\n")[2][-4096:]
    return deadline is not None


class _InstructionCounter:
    """Counts the instructions of the first inference from outside QEMU, so that the firmware needs no change.

    QEMU's GDB stub stops the CPU where `Method::execute` begins and where it returns, and QMP gives the count at each
    stop. That count has 64 bits, unlike a Cortex-M's own counters.

    Start QEMU with `options` and `descriptors`, and then call `count`. Until then QEMU's CPU stands still.
    """

    def __init__(self, elf: Path) -> None:
        self._entries = _entries(elf)
        self._gdb, gdb = _connection()
        self._qmp, qmp = _connection()
        self._qemus_ends = (gdb, qmp)
        self.descriptors = (gdb.fileno(), qmp.fileno())
        self.options = [
            *("-icount", "shift=0,sleep=off", "-S"),
            *("-chardev", f"socket,id=gdb,fd={gdb.fileno()}", "-gdb", "chardev:gdb"),
            *("-chardev", f"socket,id=qmp,fd={qmp.fileno()}", "-mon", "chardev=qmp,mode=control"),
        ]

    def count(self) -> int | None:
        """Returns once the inference has, and lets the firmware go on. None if QEMU ends first."""
        for end in self._qemus_ends:
            end.close()
        try:
            return self._count()
        except (EOFError, ConnectionError):
            return None

    def _count(self) -> int:
        self._ask_qmp("qmp_capabilities")
        registers = self._run_to(self._entries, "c")
        entry = registers[_PC]
        caller = registers[_LR] & ~_THUMB
        # Whether a timer's interrupt falls into the inference depends on all that ran before it.
        self._execute(_MASK_INTERRUPTS, entry)
        before = self._ask_qmp("query-replay")["icount"]
        self._run_to([caller], f"c{entry | _THUMB:x}")
        after = self._ask_qmp("query-replay")["icount"]
        self._execute(_UNMASK_INTERRUPTS, caller)
        self._tell_gdb(f"c{caller | _THUMB:x}")
        return int(after - before)

    def _run_to(self, addresses: list[int], resume: str) -> list[int]:
        """The core registers, once the CPU is at one of `addresses`."""
        for address in addresses:
            self._ask_gdb(f"Z0,{address:x},2")
        self._ask_gdb(resume)
        for address in addresses:
            self._ask_gdb(f"z0,{address:x},2")
        data = bytes.fromhex(self._ask_gdb("g")[:128])
        return [int.from_bytes(data[at : at + 4], "little") for at in range(0, len(data), 4)]

    def _execute(self, instruction: str, here: int) -> None:
        """This QEMU's stub has no register for the interrupt mask, so the CPU runs an instruction that sets it."""
        original = self._ask_gdb(f"m{here:x},2")
        self._ask_gdb(f"M{here:x},2:{instruction}")
        self._ask_gdb("s")
        self._ask_gdb(f"M{here:x},2:{original}")

    def _tell_gdb(self, command: str) -> None:
        self._gdb.write(f"${command}#{sum(command.encode()) % 256:02x}".encode())

    def _ask_gdb(self, command: str) -> str:
        self._tell_gdb(command)
        received = b""
        while not (packet := re.search(rb"\$([^#]*)#..", received)):
            if not (data := self._gdb.read(4096)):
                raise EOFError
            received += data
        return packet[1].decode()

    def _ask_qmp(self, command: str) -> Any:
        self._qmp.write(json.dumps({"execute": command}).encode() + b"\n")
        for line in self._qmp:
            reply = json.loads(line)
            if "error" in reply:
                raise RuntimeError(f"QEMU refused {command}: {reply['error']}")
            if "return" in reply:
                return reply["return"]
        raise EOFError


def _connection() -> tuple[socket.SocketIO, socket.socket]:
    ours, theirs = socket.socketpair()
    with ours:  # The file keeps it open.
        return ours.makefile("rwb", buffering=0), theirs


def _entries(path: Path) -> list[int]:
    from elftools.elf.elffile import ELFFile  # Only QEMU's image has it.

    with path.open("rb") as file:
        table = ELFFile(file).get_section_by_name(".symtab")
        symbols = table.iter_symbols() if table else ()
        return sorted({symbol["st_value"] & ~_THUMB for symbol in symbols if _EXECUTE.fullmatch(symbol.name)})


if __name__ == "__main__":
    protocol.serve(simulate)
