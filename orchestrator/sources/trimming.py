"""Trims the git mirror to the commits that are still in use. The store must be held alone."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from orchestrator import files
from orchestrator.sources.git import Mirror
from orchestrator.sources.refs import UNCUT

# Each of these lasts as long as `refs/whole/` has the same commit.
_OF_A_COMMIT = ("refs/fetched/", "refs/history/")


def trim(mirror: Mirror, cutoff: float, dry_run: bool) -> int:
    """Drops what has not been used since `cutoff`, and returns its size in bytes. In a dry run that is an estimate."""
    if not (mirror.folder / "objects").is_dir():
        return 0
    refs = mirror.text("for-each-ref", "--format=%(refname)").splitlines()
    unused = {name for name in refs if _last_use(mirror, name) <= cutoff}
    if not unused:
        return 0
    kept = [name for name in refs if name not in unused]
    if dry_run:
        given = "".join(f"{'^' * (name not in unused)}{name}\n" for name in refs).encode()
        return int(mirror.text("rev-list", "--objects", "--disk-usage", "--stdin", given=given))
    before = _size(mirror.folder)
    with mirror.writing():
        _join_histories(mirror, [name for name in kept if name.startswith("refs/history/")])
        mirror.git("update-ref", "--stdin", given="".join(f"delete {name}\n" for name in unused).encode())
        mirror.git("repack", "-a", "-d", "-q", "--no-write-bitmap-index")
        mirror.git("prune", "--expire=now")
    return max(before - _size(mirror.folder), 0)


def _last_use(mirror: Mirror, name: str) -> float:
    """`Mirror.has` renews the time of a commit's ref. Another ref's is that of the fetch that last moved it."""
    if name.startswith(_OF_A_COMMIT):
        name = f"refs/whole/{name.rpartition('/')[2]}"
    for path in (mirror.folder / name, mirror.folder / "packed-refs"):
        with suppress(FileNotFoundError):
            return path.stat().st_mtime
    return 0


def _join_histories(mirror: Mirror, tips: list[str]) -> None:
    """A commit that was fetched by itself is marked as a root, so git would drop the history that a bisect fetched."""
    marks = mirror.folder / "shallow"
    if tips and marks.exists():
        whole = set(mirror.text("rev-list", "--stdin", given="\n".join(tips).encode(), environment=UNCUT).split())
        if roots := [commit for commit in marks.read_text().split() if commit not in whole]:
            files.write_text(marks, "".join(f"{commit}\n" for commit in roots))
        else:
            marks.unlink()


def _size(folder: Path) -> int:
    return sum(os.lstat(Path(parent, name)).st_size for parent, _, names in os.walk(folder) for name in names)
