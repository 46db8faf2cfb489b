"""Where a runner runs. A new target is one file here and one entry in `TARGETS`."""

from __future__ import annotations

from orchestrator.targets import attached, container, qemu
from orchestrator.targets.target import Target

# For a preset that `build` builds and nothing runs, such as one for iOS. Its `host` is the Mac to build on.
NONE = Target(kind="none", fits=lambda platform, host: True, chosen_by="host")

TARGETS: dict[str, Target] = {
    target.kind: target for target in (container.TARGET, qemu.TARGET, attached.ADB, attached.MAC, attached.SSH, NONE)
}

# Reserved for simulators that this version cannot reach. For an optional experiment such a target is absent,
# and for any other it is an error.
OUT_OF_REACH = ("fvp",)
