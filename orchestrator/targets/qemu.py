"""Arm instructions, under an emulator with SME2. They are a count of work, not a latency."""

from orchestrator.manifest.presets import Platform
from orchestrator.targets.target import Target

TARGET = Target(
    kind="qemu",
    fits=lambda platform, host: platform == Platform("linux", "aarch64"),
    image="emulator",
    guests=("emulate.py", "launch.py"),
    unit="instructions",
    cost_kind="emulated",
    runs=1,
    warmup=1,
    # On one thread a second process would give the very same counts.
    processes=lambda threads: 1 if threads == 1 else 5,
)
