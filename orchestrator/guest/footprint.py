"""The flash and RAM that firmware takes, from its ELF file.

A section's flags do not tell. ExecuTorch's model is flagged writable though it lies in flash, and the bare-metal
runner's memory pools lie in a section that is loaded.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

# Plain or mangled, and not the constant `..._size` beside it.
_POOL = re.compile(r"(method_allocation_pool|temp_allocation_pool|dedicated_sram)E?$")
_RESERVED = (".heap", ".stack")  # The Corstones' linker scripts do not flag these as allocated.


@dataclass(frozen=True)
class Footprint:
    """In bytes. `pools` holds the size of each of ExecuTorch's memory pools, which `ram` includes."""

    flash: int
    ram: int
    pools: Mapping[str, int]


def of_elf(path: Path) -> Footprint:
    """What is copied to RAM at start-up takes both."""
    with path.open("rb") as file:
        elf = ELFFile(file)
        table = elf.get_section_by_name(".symtab")
        symbols = {symbol.name: symbol for symbol in table.iter_symbols()} if table else {}
        pools = {found[1]: symbol for name, symbol in symbols.items() if (found := _POOL.search(name))}
        zephyrs_ram = _span(symbols, "_image_ram_start", "_image_ram_end")
        flash = ram = 0
        for index, section in enumerate(elf.iter_sections()):
            size = section["sh_size"]
            if section.name in _RESERVED:
                ram += size
            elif not section["sh_flags"] & SH_FLAGS.SHF_ALLOC:
                continue
            elif section["sh_type"] == "SHT_NOBITS":
                ram += size
            else:
                pooled = sum(pool["st_size"] for pool in pools.values() if pool["st_shndx"] == index)
                is_in_ram = section["sh_addr"] in zephyrs_ram or _load_address(elf, section) != section["sh_addr"]
                flash += size - pooled
                ram += size if is_in_ram else pooled
        return Footprint(flash, ram, {name: pool["st_size"] for name, pool in pools.items()})


def _span(symbols: Mapping[str, Any], start: str, end: str) -> range:
    if start in symbols and end in symbols:
        return range(symbols[start]["st_value"], symbols[end]["st_value"])
    return range(0)


def _load_address(elf: Any, section: Any) -> int:
    """By its place in the file, since one segment may hold sections that run from different memories."""
    for segment in elf.iter_segments("PT_LOAD"):
        offset = section["sh_offset"] - segment["p_offset"]
        if 0 <= offset < segment["p_filesz"]:
            return int(segment["p_paddr"] + offset)
    return int(section["sh_addr"])
