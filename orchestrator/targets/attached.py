"""Wall time on a phone, a Mac or a board. Which processor it has is known only once it is asked."""

from orchestrator.targets.target import Target

# A Linux runner brings its own C library, so Android runs it too.
ADB = Target(kind="adb", fits=lambda platform, host: platform.system in ("android", "linux"), chosen_by="serial")
MAC = Target(kind="mac", fits=lambda platform, host: platform.system == "darwin", chosen_by="host")
SSH = Target(kind="ssh", fits=lambda platform, host: platform.system in ("linux", "darwin"), chosen_by="host")
