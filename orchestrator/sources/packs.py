"""One commit's files as a pack of git's, to carry to a mirror that cannot fetch them."""

from __future__ import annotations

import shutil
from pathlib import Path

from orchestrator import files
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
