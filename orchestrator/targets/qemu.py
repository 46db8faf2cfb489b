"""Arm instructions, under an emulator with SME2. They are a count of work, not a latency."""

from __future__ import annotations

from orchestrator.manifest.presets import Platform
from orchestrator.targets.processes import ContainerTarget


class Qemu(ContainerTarget):
    kind = "qemu"
    image = "emulator"
    guest = "run/emulate.py"
    unit = "instructions"
    cost_kind = "emulated"
    runs = 1
    warmup = 1
    is_timed = False
    has_affinity = False

    def fits(self, platform: Platform, host_machine: str) -> bool:
        return platform == Platform("linux", "aarch64")

    def processes(self, threads: int) -> int:
        """On one thread a second process would give the very same counts."""
        return 1 if threads == 1 else super().processes(threads)
