"""Wall time, in a container on this host."""

from orchestrator.manifest.presets import Platform
from orchestrator.targets.target import Target

TARGET = Target(
    kind="container",
    fits=lambda platform, host: platform == Platform("linux", host),
    image="base",
    guests=("launch.py",),
)
