"""Where a runner runs. A new target is one file here and one line in `TARGETS`."""

from __future__ import annotations

from orchestrator.targets import container, qemu
from orchestrator.targets.target import Target

TARGETS: dict[str, Target] = {target.kind: target for target in (container.TARGET, qemu.TARGET)}

# Reserved for devices and simulators that this version cannot reach. For an optional experiment such a
# target is absent, and for any other it is an error.
OUT_OF_REACH = ("adb", "mac", "ssh", "fvp")
