"""Wall time, in a container on this host."""

from orchestrator.targets.target import Target

TARGET = Target(
    kind="container",
    image="base",
    guests=("launch.py",),
    unit="ms",
    cost_kind="measured",
    runs=50,
    warmup=5,
    machine=lambda host: host,
    processes=lambda threads: 5,
)
