"""Checks the store, and collects what is no longer used."""

from __future__ import annotations

import re
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator import digests
from orchestrator.store.local import Store, read_record
from orchestrator.store.records import Record

# Every name that the store gives to something that may be removed. All else in it is somebody else's, and stays.
_HASH = "[0-9a-f]{64}"
_PARTIAL = r"\.[0-9a-f]{16}\.partial"
_OURS = re.compile(
    rf"blobs/[0-9a-f]{{2}}/{_HASH}"
    rf"|(records/{_HASH}|commits/[0-9a-f]{{40}}|failures|hints|locks)/({_HASH}|{_PARTIAL})"
    r"|tmp/tmp[a-z0-9_]{8}"
)


@dataclass(frozen=True)
class Problem:
    path: Path
    what: str


@dataclass(frozen=True)
class Garbage:
    records: list[Record]
    paths: list[Path]
    size: int


def check(store: Store) -> list[Problem]:
    """Reads every byte and changes nothing. Removing the problems' paths leaves a sound store."""
    problems = [
        Problem(path, "its content does not match its hash")
        for path in _ours(store, sorted(store.blobs.locations()))
        if digests.of_file(path) != path.name
    ]
    damaged = {problem.path for problem in problems}
    for path in store.record_files():
        if (record := read_record(path)) is None:
            problems.append(Problem(path, "the record is damaged"))
            continue
        places = {name: store.blobs.location(blob.sha256) for name, blob in record.outputs.items()}
        if lost := [name for name, place in places.items() if place in damaged or not place.exists()]:
            problems.append(Problem(path, f"{record.label} has lost {', '.join(lost)}"))
    return problems


def find_garbage(store: Store, unused_seconds: float) -> Garbage:
    """What has not been used for so long, and all that nothing else needs. The store must be held alone."""
    cutoff = time.time() - unused_seconds
    records = []
    paths = []
    keys: set[str] = set()
    needed: set[str] = set()
    for path in store.record_files():
        record = read_record(path)
        if record and path.stat().st_mtime > cutoff:
            keys.add(record.key)
            needed.update(record.needs, (blob.sha256 for blob in record.outputs.values()))
        else:
            paths.append(path)
            records += [record] if record else []
    for key, failure in store.failures().items():
        if (path := store.folder / "failures" / key).stat().st_mtime > cutoff:
            needed.update(failure["needs"])
        else:
            paths.append(path)
    paths += [path for path in store.blobs.locations() if path.name not in needed]
    paths += [path for path in store.folder.glob("commits/*/*") if path.name not in keys]
    paths += [path for path in store.folder.glob("hints/*") if path.stat().st_mtime <= cutoff]
    for pattern in ("tmp/*", "locks/*", "records/*/.*", "failures/.*"):
        paths += store.folder.glob(pattern)
    paths = _ours(store, paths)
    return Garbage(records, paths, sum(map(_size, paths)))


def remove(store: Store, paths: list[Path]) -> None:
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
        if path.parent.parent != store.folder:
            with suppress(OSError):  # It is not empty yet.
                path.parent.rmdir()


def _ours(store: Store, paths: list[Path]) -> list[Path]:
    return [path for path in paths if _OURS.fullmatch(path.relative_to(store.folder).as_posix())]


def _size(path: Path) -> int:
    return sum(file.lstat().st_size for file in (path.rglob("*") if path.is_dir() else [path]))
