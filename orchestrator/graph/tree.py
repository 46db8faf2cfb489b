"""A folder of the user's that a step may read from, and fingerprints of what it did read."""

from __future__ import annotations

import os
import shutil
import stat
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from orchestrator import digests, files

ABSENT = "absent"
OUTSIDE = "a link out of the folder"
_MAX_LINKS = 40


@dataclass(frozen=True)
class Tree:
    """Sees `root` as a container does: only the `visible` files if any are named, and nothing above it."""

    root: Path
    visible: tuple[str, ...] | None = None
    _hashes: dict[tuple[int, ...], str] = field(default_factory=dict, compare=False, repr=False)

    def mounts(self, at: str) -> dict[str, Path]:
        return {f"{at}/{name}": self.root / name for name in self.visible} if self.visible else {at: self.root}

    def now(self, reads: Mapping[str, str]) -> dict[str, str]:
        """The present state of what a record once read, looked at just as closely."""
        return {name: self._state(name, was.startswith(("content", "listing"))) for name, was in reads.items()}

    def settle(self, seen: Mapping[str, Collection[str]], started_ns: int) -> dict[str, str] | None:
        """Fingerprints for what guest/watch_reads.py saw. None if any of it changed while the step ran."""
        reads = {}
        for name, learned in sorted(seen.items()):
            state = self._state(name, content="read" in learned)
            if not state.startswith("content") and self._is_ours(name):
                continue
            contradicted = {"found", "read"} if state == ABSENT else {"absent"}
            if state != OUTSIDE and contradicted.intersection(learned):
                return None
            if state not in (ABSENT, OUTSIDE) and self._changed_since(name, state, started_ns):
                return None
            reads[name] = state
        return reads

    def copy(self, reads: Mapping[str, str], root: Path) -> Tree:
        """Another tree in which a step would find the same. A file that it only saw in a listing is empty."""
        root.mkdir()
        own = {name: state for name, state in reads.items() if not name.startswith("/")}
        trails = {name: self._trail(name) or [] for name in (*own, *(self.visible or ()))}
        passed = {path for trail in trails.values() for path in trail if os.path.lexists(path)}
        listed = [trails[name][-1] for name, state in own.items() if state.startswith("listing")]
        seen = {path for folder in listed for path in folder.iterdir() if not files.is_ours(path)}
        for path in sorted((passed | seen) - {self.root}):
            (copy := root / path.relative_to(self.root)).parent.mkdir(parents=True, exist_ok=True)
            if path.is_symlink():
                copy.symlink_to(path.readlink())
            elif path.is_dir():
                copy.mkdir(exist_ok=True)
            elif path in passed and path.is_file() and os.access(path, os.R_OK):
                shutil.copy(path, copy)
            else:
                copy.touch()
        return Tree(root, self.visible)

    def _changed_since(self, name: str, state: str, started_ns: int) -> bool:
        def touched(path: Path) -> bool:
            # A time in the future comes from another machine's clock, and says nothing about this step.
            return started_ns <= path.lstat().st_ctime_ns <= time.time_ns()

        try:
            trail = self._trail(name) or [self.root]
            # A folder is touched by any new entry. One that was swapped has touched its parent as well.
            if any(touched(path) and touched(path.parent) for path in trail if path != self.root):
                return True
            fixed = state == "folder" or (self.visible is not None and name not in self.visible)
            return not fixed and touched(trail[-1])
        except OSError:
            return True

    def _is_ours(self, name: str) -> bool:
        """Whether it lies in an output folder or a store, which every run changes."""
        parts = PurePosixPath(name).parts
        return any(files.is_ours(self.root.joinpath(*parts[:depth])) for depth in range(1, len(parts) + 1))

    def _state(self, name: str, content: bool) -> str:
        if not self._shows(name):
            return ABSENT
        try:
            if not (trail := self._trail(name)):
                return OUTSIDE
            status = (path := trail[-1]).stat()
            if stat.S_ISDIR(status.st_mode):
                return f"listing {self._listing(name, path)}" if content else "folder"
            if not content or not stat.S_ISREG(status.st_mode):
                return f"size {status.st_size}"
            identity = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if identity not in self._hashes:
                self._hashes[identity] = digests.of_file(path)
            return f"content {self._hashes[identity]}"
        except PermissionError:
            return "unreadable" if os.access(self.root / name, os.F_OK) else ABSENT
        except OSError:
            return ABSENT

    def _shows(self, name: str) -> bool:
        return self.visible is None or any(PurePosixPath(each).is_relative_to(name) for each in self.visible)

    def _listing(self, name: str, path: Path) -> str:
        shown = (each for each in path.iterdir() if self._shows(f"{name}/{each.name}") and not files.is_ours(each))
        # The host's Python leaves `__pycache__` about, and an export never uses it.
        return digests.of_json(sorted([each.name, each.is_dir()] for each in shown if each.name != "__pycache__"))

    def _trail(self, name: str) -> list[Path] | None:
        """Each folder and link from the root to where `name` leads, or None if it leaves the root."""
        path, pending, links = self.root, list(reversed(PurePosixPath(name).parts)), 0
        trail = []
        while pending:
            part = pending.pop()
            if part.startswith("/") or (part == ".." and path == self.root) or links > _MAX_LINKS:
                return None
            if part == "..":
                path = path.parent
                continue
            trail.append(path / part)
            if trail[-1].is_symlink():
                pending += reversed(trail[-1].readlink().parts)
                links += 1
            else:
                path = trail[-1]
        return [*trail, path]
