"""Where a runner runs. A new target is one file here and one line in `TARGETS`."""

from __future__ import annotations

from orchestrator.targets import container, qemu
from orchestrator.targets.target import Target

TARGETS: dict[str, Target] = {target.kind: target for target in (container.TARGET, qemu.TARGET)}

# Names that a manifest may share with other tools' and versions' users. This version cannot reach
# these targets, so for an optional experiment they are absent, and for any other an error.
OUT_OF_REACH = ("adb", "mac", "ssh", "fvp")
