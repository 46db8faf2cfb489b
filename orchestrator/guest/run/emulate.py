"""Starts an Arm runner under QEMU, with the plugin of counter.c watching the kernels that have names."""

from __future__ import annotations

import mmap
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.guest import protocol, turns
from orchestrator.guest.run import launch

# 64 bytes is the vector length of real SME2 chips. QEMU's default is half that, and changes the counts.
CPU = "max,sme-default-vector-length=64"
_KERNEL = re.compile(rb"(kai_(run|kernel)_|xnn_\w*ukernel)[^\0]*")
# pyelftools would take as long as running a small model, so these parts of ELF64 are read here.
_HEADER = struct.Struct("<40xQ12xH")  # Where the sections' headers are, and how many.
_SECTION = struct.Struct("<4xI8xQQQI20x")
_SYMBOL = struct.Struct("<IBxHQQ")  # Where its name is, its type and binding, its section, its address and its size.
_SYMBOL_TABLES = (2, 11)  # .symtab and .dynsym.
_FUNCTION = 2


class _Section(NamedTuple):
    kind: int
    address: int
    offset: int
    size: int
    link: int  # For a table of symbols, the section that holds their names.


def _kernels(path: Path) -> Iterator[str]:
    """A line for each kernel: where it lies in the file, its size, the file, its name."""
    with path.open("rb") as file:
        if file.read(4) != b"\x7fELF":
            return
        elf = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    first, count = _HEADER.unpack_from(elf)
    sections = [_Section(*_SECTION.unpack_from(elf, first + index * _SECTION.size)) for index in range(count)]
    for table in (section for section in sections if section.kind in _SYMBOL_TABLES):
        names = sections[table.link].offset
        for start, info, index, address, size in _SYMBOL.iter_unpack(elf[table.offset : table.offset + table.size]):
            is_function = info & 0xF == _FUNCTION and 0 < index < count
            # Going by the nearest symbol instead of by size would claim the unnamed code in between.
            if size and is_function and (name := _KERNEL.match(elf, names + start)):
                offset = sections[index].offset + address - sections[index].address
                yield f"{offset:x} {size:x} {path} {name[0].decode()}\n"


def emulate(request: dict[str, Any]) -> dict[str, Any]:
    kernels = Path("/tmp/kernels.txt")
    programs = [launch.ROOT / "runner/executor_runner", *sorted(launch.ROOT.glob("runner/lib/*xnnpack*"))]
    kernels.write_text("".join(sorted({line for path in programs for line in _kernels(path)})))

    def prefix(process: int | None) -> list[str]:
        emulator = ["/opt/qemu/bin/qemu-execve-aarch64", "-seed", "0", "-cpu", CPU, "-L", str(launch.ROOT)]
        if process is None:  # It is only checked, and counting would slow it.
            return emulator
        readings = protocol.OUT / f"readings-{process}.txt"
        return [*emulator, "-plugin", f"/opt/qemu/lib/counter.so,kernels={kernels},readings={readings}"]

    print("Emulated: the clock counts instructions, so in a timed process each `ms` stands for 1,000 of them.")
    launch.launch(request, prefix)
    return {}  # Its peak memory is the emulator's.


if __name__ == "__main__":
    turns.serve(lambda: protocol.serve(emulate))
