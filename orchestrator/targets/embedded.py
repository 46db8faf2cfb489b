"""Targets for microcontrollers and their NPUs: those that need no runner, and those that boot firmware."""

from orchestrator.manifest.presets import Platform
from orchestrator.targets.target import Target

_THROUGH_TOSA = ("ethos-u", "tosa", "vgf")


def _never(platform: Platform, host: str) -> bool:
    return False


def _firmware(platform: Platform, host: str) -> bool:
    return platform.is_firmware


TARGETS = (
    Target(kind="vela", fits=_never, needs="nothing", backends=("ethos-u",), unit="cycles", cost_kind="estimated"),
    Target(
        kind="mlia",
        fits=_never,
        needs="nothing",
        backends=("ethos-u",),
        unit="cycles",
        cost_kind="estimated",
        keys=("explorer",),
    ),
    Target(
        kind="tosa-reference", fits=_never, needs="nothing", backends=_THROUGH_TOSA, unit="cycles", cost_kind="emulated"
    ),
    Target(kind="fvp", fits=_firmware, needs="firmware", unit="cycles", cost_kind="emulated"),
    # It has no NPU, which the bare-metal runner sets up before all else.
    Target(
        kind="qemu-cortex-m",
        fits=lambda platform, host: platform.system == "zephyr",
        needs="firmware",
        unit="instructions",
        cost_kind="emulated",
    ),
    Target(kind="command", fits=_firmware, needs="firmware", unit="cycles", chosen_by="serial", keys=("run", "baud")),
)
