"""A folder of the user's that a step may read from, and fingerprints of what it did read.

A fingerprint says what a name leads to: `absent`, `folder`, `size N`, or for what was read `content HASH` or
`listing HASH`. After that, separated by commas, may come `executable`, a hash of the `links` on the way, and for a step
that learned a time or an inode, a hash of the whole `status`. guest/file_view.py hides all else from the step.
"""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from orchestrator import digests, files

ABSENT = "absent"
OUTSIDE = "a link out of the folder"
UNREACHABLE = "there, but out of the step's reach"  # No record has it, since the step fails.
CHANGING = ", changing"
_HIDDEN = "not shown to the step"
_STATUS = ", status "
_MAX_LINKS = 40

Listing = Sequence[tuple[str, int]]  # Each name with its type, as `stat.S_IFMT` gives it.


@dataclass(frozen=True)
class _Way:
    """Each folder and link that is passed on the way from the root, and the `end`: None if the way leaves the root."""

    passed: list[Path]
    links: list[Path]
    end: Path | None


@dataclass(frozen=True)
class ModelFolder:
    """Sees `root` as a container does: only the `visible` files if any are named, and nothing above it."""

    root: Path
    visible: tuple[str, ...] | None = None
    _hashes: dict[tuple[int, ...], str] = field(default_factory=dict, compare=False, repr=False)
    _listings: dict[str, Listing] = field(default_factory=dict, compare=False, repr=False)

    def mounts(self, at: str) -> dict[str, Path]:
        return {f"{at}/{name}": self.root / name for name in self.visible} if self.visible else {at: self.root}

    def now(self, reads: Mapping[str, str]) -> dict[str, str]:
        """The present state of what a record once read, looked at just as closely."""
        return {
            name: self._state(name, content=was.startswith(("content", "listing")), status=_STATUS in was)
            for name, was in reads.items()
        }

    def settle(self, seen: Mapping[str, Collection[str]], started_ns: int) -> dict[str, str] | None:
        """Fingerprints for what guest/watch_reads.py saw. None if any of it changed while the step ran."""
        reads = {}
        for name, learned in sorted(seen.items()):
            state = self._state(name, content="read" in learned, status="status" in learned)
            if state.startswith((OUTSIDE, _HIDDEN)):
                state = UNREACHABLE if _was_missed(state, learned) else state
            elif _contradicts(state, learned):
                return None
            elif self._changed_since(name, state, started_ns):
                if _STATUS not in state or state.startswith("content"):
                    return None
                # It may be our own output, which never rests. The result serves this run, and matches no later one.
                state += CHANGING
            reads[name] = state
        return reads

    def listing(self, sha256: str) -> Listing | None:
        """The one with this hash, if `now` or `settle` has met it."""
        return self._listings.get(sha256)

    def why_unreachable(self, name: str) -> tuple[str, str]:
        """The message and the remedy, for a name whose state is UNREACHABLE."""
        if not self._shows(name):
            message = f"looked for {name}, and a model in your home folder sees only its own file"
            return message, "Give the model a folder of its own."
        link = self._way(name).links[-1]
        message = f"looked for {name}, and the link {link.relative_to(self.root)} -> {link.readlink()}"
        if link.resolve().is_relative_to(self.root):
            return f"{message} names a path that only this machine has", "Make the link relative, within `root`."
        remedy = "Set the model's `root` to a folder that holds both and make the link relative, or copy the file in."
        return f"{message} leads out of the model's root, {self.root}", remedy

    def _changed_since(self, name: str, state: str, started_ns: int) -> bool:
        def touched(path: Path) -> bool:
            # A time in the future comes from another machine's clock, and says nothing about this step.
            return started_ns <= path.lstat().st_ctime_ns <= time.time_ns()

        try:
            way = self._way(name)
            if any(map(touched, way.links)):
                return True
            if state.startswith(ABSENT) or way.end is None:
                return False
            # A folder is touched by any new entry. One that was swapped has touched its parent as well.
            if any(touched(path) and touched(path.parent) for path in way.passed):
                return True
            fixed = state.startswith("folder") and _STATUS not in state
            return not fixed and (self.visible is None or name in self.visible) and touched(way.end)
        except OSError:
            return True

    def _state(self, name: str, content: bool, status: bool) -> str:
        if not self._shows(name):
            # An import tries many names, and what lies in a home folder by chance is not what it is after.
            is_data = os.path.isfile(self.root / name) and not name.endswith(".py")  # noqa: PTH113
            return f"{_HIDDEN}, a file" if is_data else ABSENT
        try:
            way = self._way(name)
            state = self._at(name, way.end, content) if way.end else OUTSIDE + self._beyond(name, way)
            if way.links:
                texts = [[str(link.relative_to(self.root)), os.readlink(link)] for link in way.links]  # noqa: PTH115
                state += f", links {digests.of_json(texts)}"
            if status:
                paths = [path for path in (*way.links, way.end) if path and os.path.lexists(path)]
                state += _STATUS + digests.of_json([_whole(path.lstat()) for path in paths])
            return state
        except PermissionError:
            return "unreadable"
        except OSError:
            return ABSENT

    def _at(self, name: str, path: Path, content: bool) -> str:
        try:
            found = path.stat()
        except FileNotFoundError:
            return ABSENT
        except NotADirectoryError:
            return f"{ABSENT}, behind a file"
        is_folder = stat.S_ISDIR(found.st_mode)
        if not os.access(path, os.R_OK):
            return "unreadable folder" if is_folder else f"unreadable, size {found.st_size}"
        if is_folder:
            return f"listing {self._listing(name, path)}" if content else "folder"
        if not stat.S_ISREG(found.st_mode):
            return f"special {stat.filemode(found.st_mode)}"
        executable = ", executable" * bool(found.st_mode & stat.S_IXUSR)
        if not content:
            return f"size {found.st_size}{executable}"
        if (identity := (found.st_dev, *_whole(found))) not in self._hashes:
            self._hashes[identity] = digests.of_file(path)
        return f"content {self._hashes[identity]}{executable}"

    def _beyond(self, name: str, way: _Way) -> str:
        """What the model would have found outside the container. It is never read."""
        if not way.links or not os.path.exists(self.root / name):  # noqa: PTH110 - Path.exists can raise.
            return ""
        return ", a folder" if (self.root / name).is_dir() else ", a file"

    def _shows(self, name: str) -> bool:
        return self.visible is None or any(PurePosixPath(file).is_relative_to(name) for file in self.visible)

    def _listing(self, name: str, folder: Path) -> str:
        shown = folder.iterdir() if self.visible else files.visible_entries(folder)
        kinds = {path.name: stat.S_IFMT(path.lstat().st_mode) for path in shown if self._shows(f"{name}/{path.name}")}
        listing = sorted(kinds.items())
        sha256 = digests.of_json(listing)
        self._listings[sha256] = listing
        return sha256

    def _way(self, name: str) -> _Way:
        path, pending = self.root, list(reversed(PurePosixPath(name).parts))
        passed: list[Path] = []
        links: list[Path] = []
        while pending:
            part = pending.pop()
            if part.startswith("/") or (part == ".." and path == self.root) or len(links) > _MAX_LINKS:
                return _Way(passed, links, None)
            if part == "..":
                if not path.is_dir():
                    return _Way(passed, links, path / part)
                path = path.parent
                continue
            passed.append(path / part)
            if passed[-1].is_symlink():
                links.append(passed[-1])
                pending += reversed(passed[-1].readlink().parts)
            else:
                path = passed[-1]
        return _Way(passed, links, path)


def holds_only_here(reads: Mapping[str, str]) -> bool:
    """Whether the step learned a time or an inode, which no copy of the folder has."""
    return any(_STATUS in state for state in reads.values())


def without_status(state: str) -> str:
    return state.partition(_STATUS)[0]


def _was_missed(state: str, learned: Collection[str]) -> bool:
    """Whether the step was after something that exists on the host, and did not get it."""
    followed = {"absent", "found", "read", "target"}
    if ", a folder" in state:
        return not followed.isdisjoint(learned) or "no folder" in learned
    return ", a file" in state and not followed.isdisjoint(learned)


def _contradicts(state: str, learned: Collection[str]) -> bool:
    if state.startswith(ABSENT):
        return "found" in learned or "read" in learned
    return "absent" in learned or "no folder" in learned


def _whole(status: os.stat_result) -> tuple[int, ...]:
    """The kernel moves ctime with any change of the owner, the mode, the attributes or the number of names."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
