"""A folder of the user's that a step may read from, and fingerprints of what it did read."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from orchestrator import digests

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

    def settle(self, seen: Mapping[str, str], started_ns: int) -> dict[str, str] | None:
        """Fingerprints for what a step saw. None if any of it changed while the step ran."""
        reads = {name: self._state(name, how == "read") for name, how in sorted(seen.items())}
        for name, state in reads.items():
            if state != OUTSIDE and (state == ABSENT) != (seen[name] == ABSENT):
                return None
            if state not in (ABSENT, OUTSIDE, "folder") and self._changed_since(name, started_ns):
                return None
        return reads

    def _changed_since(self, name: str, started_ns: int) -> bool:
        if self.visible and name not in self.visible:  # A folder of which the step saw a fixed part.
            return False
        try:
            changed = max(each.st_ctime_ns for each in ((self.root / name).stat(), (self.root / name).lstat()))
        except OSError:
            return True
        # A time in the future comes from another machine's clock, and says nothing about this step.
        return started_ns <= changed <= time.time_ns()

    def _state(self, name: str, content: bool) -> str:
        if not self._shows(name):
            return ABSENT
        try:
            if (path := self._resolve(name)) is None:
                return OUTSIDE
            status = path.stat()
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
        shown = (each for each in path.iterdir() if self._shows(f"{name}/{each.name}"))
        # The host's Python leaves `__pycache__` about, and an export never uses it.
        return digests.of_json(sorted([each.name, each.is_dir()] for each in shown if each.name != "__pycache__"))

    def _resolve(self, name: str) -> Path | None:
        path, pending, links = self.root, list(reversed(PurePosixPath(name).parts)), 0
        while pending:
            part = pending.pop()
            if part.startswith("/") or (part == ".." and path == self.root) or links > _MAX_LINKS:
                return None
            if part == "..":
                path = path.parent
            elif (path / part).is_symlink():
                pending += reversed((path / part).readlink().parts)
                links += 1
            else:
                path /= part
        return path
