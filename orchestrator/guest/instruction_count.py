"""Counts the instructions of firmware's first inference, from outside QEMU, so that the firmware needs no change.

QEMU's GDB stub stops the CPU where `Method::execute` begins and where it returns, and QMP gives the count at each stop.
That count has 64 bits, unlike a Cortex-M's own counters.
"""

from __future__ import annotations

import json
import re
import socket
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile

# Whatever its namespace and its parameters, which depend on the revision.
_EXECUTE = re.compile(r"_ZN(?:10executorch|5torch)(?:\d+[a-z_]+)*6Method7executeE\w*")
_THUMB = 1  # The lowest bit of a function's address.
_LR, _PC = 14, 15
_MASK_INTERRUPTS, _UNMASK_INTERRUPTS = "72b6", "62b6"  # `cpsid i` and `cpsie i`.


class Counter:
    """Start QEMU with `options` and `descriptors`, and then call `count`. Until then QEMU's CPU stands still."""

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
        """This QEMU's stub has no register for the interrupt mask, so the CPU is lent an instruction that sets it."""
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
    with path.open("rb") as file:
        table = ELFFile(file).get_section_by_name(".symtab")
        symbols = table.iter_symbols() if table else ()
        return sorted({symbol["st_value"] & ~_THUMB for symbol in symbols if _EXECUTE.fullmatch(symbol.name)})
