"""The commits that a step has mounted, seen through git alone, and fingerprints of what it read there.

A fingerprint names a real path, with no link on the way. Each link that was followed has one of its own.
"""

from __future__ import annotations

import functools
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from orchestrator import digests
from orchestrator.graph.model_folder import ABSENT
from orchestrator.sources import git

_FOLDERS, _LINK = ("040000", "160000"), "120000"
_MAX_LINKS = 40
FOLDER, LISTING = "folder", "listing"


@dataclass(frozen=True)
class _Entry:
    mode: str
    object: str = ""
    size: str = ""


_FOLDER = _Entry(_FOLDERS[0])


class MountedCommits:
    """`mounts` maps absolute paths to commits of the mirror at `folder`. What lies under `writable` is not theirs."""

    def __init__(self, folder: Path, mounts: Mapping[str, str], writable: Collection[str] = ()) -> None:
        self._folder, self._mounts, self._writable = folder, mounts, writable
        self._innermost_first = sorted(mounts, key=len, reverse=True)
        self._above = {str(parent) for path in mounts for parent in Path(path).parents}

    @property
    def everything(self) -> dict[str, str]:
        """The fingerprints of a step that may have read anything."""
        return {path: f"commit {commit}" for path, commit in self._mounts.items()}

    def state(self, path: str, was: str) -> str:
        """The present state of what a record once read, looked at just as closely."""
        if was.startswith("commit"):
            return f"commit {self._mounts.get(path)}"
        return self._state(path, content=was.startswith(("content", LISTING)))

    def settle(self, seen: Mapping[str, Collection[str]]) -> dict[str, str]:
        """Fingerprints for what a step's watcher saw.

        If it saw what git does not show, as on a disk that ignores letter case, then everything counts.
        """
        closely: dict[str, bool] = defaultdict(bool)
        for name, learned in seen.items():
            passed, end = self._follow(name)
            for path in passed:
                closely[path] |= False
            if end is not None:
                if self._entry(end) is None and {"found", "read"}.intersection(learned):
                    return self.everything
                closely[end] |= "read" in learned
        return {path: self._state(path, closely[path]) for path in sorted(closely) if self._mount_of(path)}

    def _follow(self, name: str) -> tuple[list[str], str | None]:
        """The links on the way and the folders left by `..`, and where the way ends: None if not in a commit."""
        here, pending, passed, links = "/", name.split("/")[::-1], [], 0
        while pending and links <= _MAX_LINKS:
            if (part := pending.pop()) in ("", "."):
                continue
            if part == "..":
                passed.append(here)
                here = posixpath.dirname(here)
                continue
            path = posixpath.join(here, part)
            if path in self._writable or not (path in self._above or self._mount_of(path)):
                return passed, None
            entry = self._entry(path)
            if entry and entry.mode == _LINK:
                target = _link_target(self._folder, entry.object)
                passed.append(path)
                here, links = "/" if target.startswith("/") else here, links + 1
                pending += target.split("/")[::-1]
            elif entry and entry.mode in _FOLDERS:
                here = path
            else:
                return passed, path
        return passed, here

    def _state(self, path: str, content: bool) -> str:
        if (entry := self._entry(path)) is None:
            # Had its folder become a link, the path might now lead to a file.
            parent = self._entry(posixpath.dirname(path))
            return ABSENT if parent and parent.mode in _FOLDERS else "its folder is gone"
        if entry.mode in _FOLDERS:
            return f"{LISTING} {digests.of_json(sorted(self._listing(path)))}" if content else FOLDER
        if entry.mode == _LINK:
            return f"link {entry.object}"
        executable = ", executable" * (entry.mode == "100755")
        return f"content {entry.object}{executable}" if content else f"size {entry.size}{executable}"

    def _listing(self, path: str) -> Iterator[tuple[str, str]]:
        if mount := self._mount_of(path):
            for name, entry in _folders(self._folder, self._mounts[mount]).get(path[len(mount) + 1 :], {}).items():
                yield name, FOLDER if entry.mode in _FOLDERS else "link" if entry.mode == _LINK else "file"

    def _entry(self, path: str) -> _Entry | None:
        if path in self._mounts or path in self._above:
            return _FOLDER
        if not (mount := self._mount_of(path)):
            return None
        parent, _, name = path[len(mount) + 1 :].rpartition("/")
        return _folders(self._folder, self._mounts[mount]).get(parent, {}).get(name)

    def _mount_of(self, path: str) -> str | None:
        return next((mount for mount in self._innermost_first if path == mount or path.startswith(f"{mount}/")), None)


@functools.lru_cache(32)
def _folders(mirror: Path, commit: str) -> dict[str, dict[str, _Entry]]:
    """The entries of each of a commit's folders."""
    found: dict[str, dict[str, _Entry]] = defaultdict(dict)
    listing = git.text(mirror, "--git-dir=.", "ls-tree", "-r", "-t", "-l", "-z", f"refs/whole/{commit}")
    for about, _, path in (row.partition("\t") for row in listing.split("\0") if row):
        (mode, _, name, size), (parent, _, own) = about.split(), path.rpartition("/")
        found[parent][own] = _Entry(mode, name, size)
    return dict(found)


@functools.cache
def _link_target(mirror: Path, blob: str) -> str:
    return git.text(mirror, "--git-dir=.", "cat-file", "blob", blob)
