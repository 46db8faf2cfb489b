"""Starts an Arm runner under QEMU, with the plugin of counter.c watching the kernels that have names."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile

from orchestrator.guest import protocol
from orchestrator.guest.run import launch

# 64 bytes is the vector length of real SME2 chips. QEMU's default is half that, and changes the counts.
CPU = "max,sme-default-vector-length=64"
_KERNEL = re.compile(rb"(kai_(run|kernel)_|xnn_\w*ukernel)[^\0]*")
_SYMBOL = struct.Struct("<IBxxxQQ")  # Of Elf64_Sym: where its name is, its type and binding, its address and its size.
_FUNCTION = 2


def _kernels(path: Path) -> Iterator[str]:
    """A line for each kernel: where it lies in the file, its size, the file, its name."""
    with path.open("rb") as file:
        if file.read(4) != b"\x7fELF":
            return
        elf = ELFFile(file)
        for table in filter(None, map(elf.get_section_by_name, (".dynsym", ".symtab"))):
            names = table.stringtable.data()
            # pyelftools takes longer to parse each symbol than a small model takes to run.
            for start, info, address, size in _SYMBOL.iter_unpack(table.data()):
                # Going by the nearest symbol instead of by size would claim the unnamed code in between.
                if size and info & 0xF == _FUNCTION and (name := _KERNEL.match(names, start)):
                    for offset in elf.address_offsets(address):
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
    protocol.serve(emulate)
