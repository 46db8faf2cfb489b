"""The store on this machine.

format                    the layout's version
blobs/ab/abcd...          content
records/DECLARED/KEY      one file a step, written last; its time is that of its last use
commits/COMMIT/KEY        the record holds for that commit
origins/SHA256/COMMIT     that commit exported this .pte; never collected
spent/SHA256              an image holds this download, so the last process to leave removes it
failures/STEP             what `shell` needs to reopen a step that failed
hints/NAME                the time and memory that a step of that name took, for scheduling
memos/KEY                 what a pure function returned, as memos.py describes; safe to delete
history/                  the runs that are remembered, as runs.py describes; never collected
git/, ccache/             the bare mirror and the compilers' cache; trimmed, and safe to delete
logs/, mlia.lock          the logs of images that failed to build, and the lock of `mlia`
"""

from __future__ import annotations

import fcntl
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from orchestrator import digests, files, places, progress
from orchestrator.errors import InputError, Location
from orchestrator.store import privacy
from orchestrator.store.address import CacheAddress
from orchestrator.store.blobs import Blobs
from orchestrator.store.memos import Memos
from orchestrator.store.privacy import Originals
from orchestrator.store.records import Record, key_of, listings_in

if TYPE_CHECKING:
    from orchestrator.store.remote import Remote


FORMAT = "1"
_HASH = "[0-9a-f]" * 64  # As a glob.

# Every name that the store gives to something that may be removed. All else in it is somebody else's, and stays.
_SHA256 = "[0-9a-f]{64}"
_PARTIAL = r"\.[0-9a-f]{16}\.partial"
_OURS = re.compile(
    rf"blobs/[0-9a-f]{{2}}/{_SHA256}"
    rf"|(records/{_SHA256}|commits/[0-9a-f]{{40}}|failures|hints|locks|memos)/({_SHA256}|{_PARTIAL})"
    r"|tmp/tmp[a-z0-9_]{8}"
    rf"|history/{_SHA256}/(unsent-[0-9a-f]{{16}}/)?{_PARTIAL}"
    rf"|ccache/(([0-9a-f]/){{2,4}}[0-9a-v]{{29,31}}[MRW]|lookups/{_SHA256}\.json)"
)


class Store:
    """With a `remote`, it looks there for what it lacks, and offers it all that is published or used."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.blobs = Blobs(folder / "blobs", folder / "tmp")
        self.memos = Memos(folder / "memos")
        self.remote: Remote | None = None
        self._parsed: dict[tuple[Path, int], Record | None] = {}

    def candidates(self, declared: Mapping[str, Any]) -> list[Record]:
        """The records with these declared inputs, whatever they went on to read. Newest first."""
        records = filter(None, map(self._read, self.folder.glob(f"records/{key_of(declared)}/[!.]*")))
        return sorted(records, key=lambda record: -record.created)

    def find(
        self,
        declared: Mapping[str, Any],
        fits: Callable[[Record], bool] = lambda _: True,
        originals: Originals | None = None,
    ) -> Record | None:
        """The newest record that fits and whose outputs are whole. `originals` open the shared cache's private ones."""
        unfit = set()
        for record in self.candidates(declared):
            if not fits(record):
                unfit.add(record.key)
            elif all(self.blobs.intact(blob.sha256) for blob in record.outputs.values()):
                return record
        if self.remote and (shared := self.remote.find(declared, fits, unfit, originals or Originals())):
            self.keep(shared)
            return shared
        return None

    def obtain(self, sizes: Mapping[str, int | None]) -> bool:
        """Whether these blobs are here, once the shared cache has been asked. A size is an upper limit, if known."""
        return self.remote.pull(sizes) if self.remote else all(map(self.blobs.intact, sizes))

    def _read(self, path: Path) -> Record | None:
        """A build's record lists thousands of files, so it is parsed once. One that is replaced has a new inode."""
        try:
            identity = path, path.stat().st_ino
        except FileNotFoundError:
            return None
        if not self._parsed.get(identity):
            self._parsed[identity] = read_record(path)
        return self._parsed[identity]

    def record_files(self) -> list[Path]:
        return sorted(self.folder.glob(f"records/*/{_HASH}"))

    def records(self) -> list[Record]:
        return [record for path in self.record_files() if (record := read_record(path))]

    def mentioning(self, text: str) -> list[Record]:
        """Parsing every record would take seconds in a store with many builds."""
        found = []
        for path in self.record_files():
            with suppress(FileNotFoundError):
                found += [read_record(path)] if text.encode() in path.read_bytes() else []
        return [*filter(None, found)]

    def makers(self, sha256: str) -> list[tuple[Record, list[str]]]:
        """The steps that have this file among their outputs, each with the commits that it holds for."""
        records: dict[str, Record] = {}
        commits: dict[str, set[str]] = {}
        for known in sorted(self.mentioning(sha256), key=lambda record: not privacy.is_summary(record)):
            records[key := privacy.step_key(known)] = known
            commits.setdefault(key, set()).update(
                marker.parent.name for marker in self.folder.glob(f"commits/*/{known.key}")
            )
        if self.remote:
            for commit, declared_key, key in self.remote.makers(sha256):
                if record := records.get(key) or self.remote.record(declared_key, key):
                    records[key] = record
                    commits.setdefault(key, set()).add(commit)
        return [
            (record, sorted(commits[key]))
            for key, record in records.items()
            if any(blob.sha256 == sha256 for blob in record.outputs.values())
        ]

    def record_file(self, record: Record) -> Path:
        return self.folder / "records" / key_of(record.declared) / record.key

    def publish(self, record: Record) -> None:
        """Call it once the record's blobs are stored."""
        self.keep(record)
        if self.remote:
            self.remote.offer(record, is_new=True)

    def keep(self, record: Record) -> None:
        """The same, for a step that was done elsewhere or earlier."""
        files.write_text(path := self.record_file(record), record.dumps())
        self._parsed.pop((path, path.stat().st_ino), None)

    def mark_used(self, record: Record, commit: str | None, originals: Originals | None = None) -> None:
        with suppress(FileNotFoundError):
            os.utime(self.record_file(record))
        if commit:
            _touch(self.folder / "commits" / commit / record.key)
        if self.remote:
            self.remote.offer(record, commit, originals)

    def commits_by_key(self) -> dict[str, list[str]]:
        commits: dict[str, list[str]] = {}
        for marker in sorted(self.folder.glob("commits/*/*")):
            commits.setdefault(marker.name, []).append(marker.parent.name)
        return commits

    def commits_with_records(self) -> set[str]:
        return {folder.name for folder in self.folder.glob("commits/*")}

    def add_origin(self, pte_sha256: str, commit: str) -> None:
        _touch(self.folder / "origins" / pte_sha256 / commit)

    def origins(self, pte_sha256: str) -> list[str]:
        """The commits that are known to export exactly these bytes."""
        elsewhere = {commit for commit, *_ in self.remote.makers(pte_sha256)} if self.remote else set()
        return sorted(elsewhere | {marker.name for marker in self.folder.glob(f"origins/{pte_sha256}/*")})

    def add_failure(self, key: str, details: Mapping[str, Any]) -> None:
        files.write_text(self.folder / "failures" / key, json.dumps(details))

    def forget_failure(self, key: str) -> None:
        (self.folder / "failures" / key).unlink(missing_ok=True)

    def failures(self) -> dict[str, dict[str, Any]]:
        """By the step's key, newest first. They are for diagnosis, and never replace a step's record."""
        found = {}
        for path in self.folder.glob(f"failures/{_HASH}"):
            with suppress(OSError, ValueError):
                found[path.stat().st_mtime_ns, path.name] = json.loads(path.read_bytes())
        return {key: found[time, key] for time, key in sorted(found, reverse=True)}

    def working_on(self, key: str) -> AbstractContextManager[None]:
        """Keeps other threads and processes from doing the same work at the same time."""
        return files.exclusively(self.folder / "locks" / key)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.folder / "tmp", ignore_cleanup_errors=True) as folder:
            yield Path(folder)


@contextmanager
def open_store(home: Path, alone: bool = False, cache: CacheAddress | None = None) -> Iterator[Store]:
    """Any number of processes share a store. One that removes things asks to be `alone`, and waits."""
    files.make_ours(home)
    folder = home / "store"
    places.claim(folder, sign="format")
    _check_format(folder / "format")
    (folder / "tmp").mkdir(exist_ok=True)
    with (folder / "lock").open("a") as lock:
        mode = fcntl.LOCK_EX if alone else fcntl.LOCK_SH
        try:
            fcntl.flock(lock, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            with progress.activity("wait for another process to finish with the store"):
                fcntl.flock(lock, mode)
        store = Store(folder)
        with ExitStack() as leaving:
            leaving.callback(_drop_spent, store.blobs, lock)
            if cache is not None:
                from orchestrator.store.remote import connected

                store.remote = leaving.enter_context(connected(cache, store.blobs))
            yield store


def _drop_spent(blobs: Blobs, lock: IO[str]) -> None:
    """The last process to leave does it, since another may be about to use them."""
    if blobs.spent():
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for mark in blobs.spent():
                blobs.location(mark.name).unlink(missing_ok=True)
                mark.unlink()


def read_record(path: Path) -> Record | None:
    """None if it is gone, damaged, or filed under a key that is not its own."""
    try:
        record = Record.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    return record if record and (key_of(record.declared), record.key) == (path.parent.name, path.name) else None


def _check_format(path: Path) -> None:
    if not path.exists():
        files.write_text(path, FORMAT + "\n")
    elif (found := path.read_text(errors="replace").strip()) != FORMAT:
        raise InputError(
            f"this store has format {found[:20]!r}, and this version reads format {FORMAT}",
            "Upgrade orchestrator, or point ORCHESTRATOR_HOME at another folder.",
            Location(path, 1),
        )


def _touch(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()


@dataclass(frozen=True)
class Problem:
    path: Path
    what: str


@dataclass(frozen=True)
class Garbage:
    records: list[Record]
    paths: list[Path]
    size: int


def find_problems(store: Store) -> list[Problem]:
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
            needed.update(listings_in(record.reads).values())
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
    for pattern in ("hints/*", "memos/[!.]*", "ccache/**/*"):  # ccache renews an entry's time with each hit.
        paths += [path for path in store.folder.glob(pattern) if path.lstat().st_mtime <= cutoff]
    for pattern in ("tmp/*", "locks/*", "records/*/.*", "failures/.*", "memos/.*", "history/**/.*"):
        paths += store.folder.glob(pattern)
    paths = _ours(store, paths)
    return Garbage(records, paths, sum(map(_size, paths)))


def remove_paths(store: Store, paths: list[Path]) -> None:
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
