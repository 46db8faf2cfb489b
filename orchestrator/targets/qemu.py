"""Arm instructions, under an emulator with SME2. They are a count of work, not a latency."""

from orchestrator.targets.target import Target

TARGET = Target(
    kind="qemu",
    image="emulator",
    guests=("emulate.py", "launch.py"),
    unit="instructions",
    cost_kind="emulated",
    runs=1,
    warmup=1,
    machine=lambda host: "aarch64",
    # On one thread a second process would give the very same counts.
    processes=lambda threads: 1 if threads == 1 else 5,
)
