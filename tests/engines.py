"""Today's Docker and Podman, from Debian's packages. They are unpacked into a folder, and nothing is installed."""

import shlex
import subprocess
from dataclasses import dataclass

import platformdirs

from orchestrator import digests
from orchestrator.engine.on_demand import OnDemand
from orchestrator.imaging.contents import host_architecture
from orchestrator.pins.registries import Registries
from orchestrator.pins.requirements import Requirement
from orchestrator.store.local import open_store

CACHE = platformdirs.user_cache_path("orchestrator-tests")

# The program sees its own release's /usr, in a mount namespace that nothing else is in.
_STARTER = """\
#!/bin/sh
exec unshare --mount --propagation slave sh -ec '
mount -t overlay overlay -o "lowerdir=/etc:$0/etc" /etc
mount --bind "$0/usr" /usr
PATH=/usr/sbin:/usr/bin exec "$@"' {command} "$@"
"""


def unpacked(release, names):
    """A folder with the files of these packages and of all that they need."""
    with open_store(CACHE / "packages") as store, OnDemand(CACHE) as engine:
        registries = Registries(store, engine, offline=False)
        packages = registries.resolve(Requirement(release, host_architecture(), release, debs=tuple(names)))
        root = CACHE / "unpacked" / digests.of_json([package.sha256 for package in packages])[:16]
        if not root.exists():
            registries.fetch(packages, release)
            partial = root.with_suffix(".partial")
            partial.mkdir(parents=True, exist_ok=True)
            for package in packages:
                subprocess.run(["dpkg-deb", "--extract", store.blobs.path(package.sha256), partial], check=True)
            partial.rename(root)
    return root


@dataclass(frozen=True)
class Packaged:
    release: str
    packages: tuple[str, ...]
    command: tuple[str, ...]

    def starter(self, folder):
        """Writes a program that starts it, under the name by which orchestrator looks for one."""
        root = unpacked(self.release, self.packages)
        path = folder / self.command[0]
        path.write_text(_STARTER.format(command=shlex.join([str(root), *self.command])))
        path.chmod(0o755)
        return path


DOCKER = Packaged("forky", ("docker.io",), ("dockerd", "--feature=containerd-snapshotter=true"))
PODMAN = Packaged("trixie", ("podman", "runc"), ("podman",))
