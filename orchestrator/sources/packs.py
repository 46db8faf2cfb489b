"""One commit's files as one file: a pack of git's for another mirror, or the archive that its server would make."""

from __future__ import annotations

import shutil
from pathlib import Path

from orchestrator import files
from orchestrator.manifest.revisions import Ref
from orchestrator.pins.vendors import Origin
from orchestrator.sources import refs
from orchestrator.sources.mirror import Mirror


def write(mirror: Mirror, commit: str, folder: Path) -> tuple[str, Path]:
    """Its tree, and the pack, which has no history."""
    tree = mirror.text("rev-parse", "--verify", f"refs/whole/{commit}^{{tree}}")
    # With one thread, the same files make the same pack.
    name = mirror.text("pack-objects", "-q", "--revs", "--threads=1", f"{folder}/files", given=f"{tree}\n".encode())
    return tree, folder / f"files-{name}.pack"


def take_in(mirror: Mirror, commit: str, tree: str, pack: Path) -> None:
    if mirror.has(commit):
        return
    with mirror.writing():
        with files.replacing(place := mirror.folder / f"objects/pack/pack-{pack.name[:40]}.pack") as partial:
            shutil.copyfile(pack, partial)
        mirror.git("index-pack", str(place))
        mirror.git("rev-list", "--objects", "--quiet", tree)  # It fails if a file is missing.
    mirror.mark_whole(commit, tree)


def archive_of(mirror: Mirror, origin: Origin) -> tuple[str, bytes]:
    """The commit, which git has verified by its hash, and a zip of it."""
    commit = refs.resolve(mirror, origin.repository, Ref(origin.ref))
    return commit, mirror.git("archive", "--format=zip", "-0", "--prefix=source/", f"refs/whole/{commit}")
