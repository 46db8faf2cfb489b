"""Starts an Arm runner under QEMU, with the plugin of counter.c watching the kernels that have names."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile

from orchestrator.guest import protocol
from orchestrator.guest.run import launch

# 64 bytes is the vector length of real SME2 chips. QEMU's default is half that, and changes the counts.
CPU = "max,sme-default-vector-length=64"
_KERNEL = re.compile(r"kai_(run|kernel)_|xnn_\w*ukernel")


def _kernels(path: Path) -> Iterator[str]:
    """A line for each kernel: where it lies in the file, its size, the file, its name."""
    with path.open("rb") as file:
        if file.read(4) != b"\x7fELF":
            return
        elf = ELFFile(file)
        for table in filter(None, map(elf.get_section_by_name, (".dynsym", ".symtab"))):
            for symbol in table.iter_symbols():
                # Going by the nearest symbol instead of by size would claim the unnamed code in between.
                if symbol["st_size"] and symbol["st_info"]["type"] == "STT_FUNC" and _KERNEL.match(symbol.name):
                    for offset in elf.address_offsets(symbol["st_value"]):
                        yield f"{offset:x} {symbol['st_size']:x} {path} {symbol.name}\n"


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
