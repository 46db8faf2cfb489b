"""Where a runner runs. A new target is one file here and one entry in `TARGETS`."""

from __future__ import annotations

from orchestrator.targets import attached, container, embedded, qemu
from orchestrator.targets.target import Target

# For a preset that `build` builds and nothing runs, such as one for iOS. Its `host` is the Mac to build on.
NONE = Target(kind="none", fits=lambda platform, host: True, chosen_by="host")
# For an export that nothing here can run, such as one for Core ML.
EXPORT = Target(kind="export", fits=lambda platform, host: False, needs="nothing")

TARGETS: dict[str, Target] = {
    each.kind: each
    for each in (
        container.TARGET,
        qemu.TARGET,
        attached.ADB,
        attached.MAC,
        attached.SSH,
        *embedded.TARGETS,
        EXPORT,
        NONE,
    )
}
