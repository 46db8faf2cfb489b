"""The Ethos-U NPUs, and the memory settings that vela's own configuration file has for them."""

from __future__ import annotations

import re
from dataclasses import dataclass

from orchestrator.errors import suggest
from orchestrator.manifest.document import Refusal

_SIZES = {"u55": (32, 64, 128, 256), "u65": (256, 512), "u85": (128, 256, 512, 1024, 2048)}
NAMES = tuple(f"ethos-{family}-{macs}" for family, sizes in _SIZES.items() for macs in sizes)

# The first is the default. ExecuTorch's compiler and its runner have different ones, so both are always told.
_SYSTEM_CONFIGS = {
    "u55": [f"Ethos_U55_{config}" for config in ("High_End_Embedded", "Deep_Embedded")],
    "u65": [f"Ethos_U65_{config}" for config in ("High_End", "Embedded", "Mid_End", "Client_Server")],
    "u85": [f"Ethos_U85_SYS_{config}" for config in ("DRAM_Mid", "DRAM_Low", "DRAM_High", "Flash_Low", "Flash_High")],
}
_ROOMY = ["Sram_Only", "Shared_Sram", "Dedicated_Sram", *(f"Dedicated_Sram_{size}KB" for size in (256, 384, 512))]
_MEMORY_MODES = {"u55": ["Shared_Sram", "Sram_Only"], "u65": _ROOMY, "u85": _ROOMY}


@dataclass(frozen=True)
class Npu:
    """The one setting that feeds the export, the firmware and the simulator."""

    name: str
    system_config: str
    memory_mode: str

    @property
    def family(self) -> str:
        return self.name.split("-")[1]

    @property
    def macs(self) -> int:
        return int(self.name.split("-")[2])

    @property
    def dedicated_sram(self) -> int:
        """The bytes of SRAM that vela takes for the NPU's own cache. Only the Dedicated_Sram modes have one."""
        if not (mode := re.fullmatch(r"Dedicated_Sram(?:_(\d+)KB)?", self.memory_mode)):
            return 0
        return int(mode[1] or 384) << 10

    @property
    def symbol(self) -> str:
        """In Zephyr's Kconfig."""
        return "CONFIG_" + self.name.upper().replace("-", "_")


def name(typed: str) -> str:
    if (spelt := typed.strip().lower()) not in NAMES:
        raise Refusal(f"unknown NPU '{typed}'", f"Use one of: {', '.join(NAMES)}.")
    return spelt


def configured(npu: str, system_config: str | None = None, memory_mode: str | None = None) -> Npu:
    def choose(what: str, typed: str | None, known: list[str]) -> str:
        if found := [choice for choice in known if typed is None or choice.lower() == typed.strip().lower()]:
            return found[0]
        raise Refusal(f"{npu} has no {what} '{typed}'", suggest(typed or "", known))

    family = npu.split("-")[1]
    return Npu(
        npu,
        choose("system config", system_config, _SYSTEM_CONFIGS[family]),
        choose("memory mode", memory_mode, _MEMORY_MODES[family]),
    )
