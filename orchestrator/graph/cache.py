"""Finds a job's record, or says why there is none."""

from __future__ import annotations

import difflib
import json
import posixpath
import stat
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from orchestrator import digests
from orchestrator.graph.commits import MountedCommits
from orchestrator.graph.model_folder import Listing
from orchestrator.graph.step import MODEL, Job
from orchestrator.results import Change
from orchestrator.sources.git import Mirror
from orchestrator.store import privacy
from orchestrator.store.local import Store
from orchestrator.store.privacy import Originals
from orchestrator.store.records import Record, listings_in

_KINDS = {stat.S_IFREG: "a file", stat.S_IFDIR: "a folder", stat.S_IFLNK: "a link"}


class Readable:
    """In a record's `reads`, a commit's files have absolute names and the user's have relative ones."""

    def __init__(self, store: Store, job: Job) -> None:
        step = job.step
        self._tree = job.tree
        self._blobs = store.blobs
        self._commits = MountedCommits(Mirror(store).folder, step.sources if step.is_watched else {}, step.writable)

    def now(self, reads: Mapping[str, str]) -> dict[str, str]:
        """The present state of what a record once read."""
        return self._users(reads) | {name: self._commits.state(name, was) for name, was in _absolute(reads).items()}

    def still(self, reads: Mapping[str, str]) -> bool:
        """Whether nothing of it has changed."""
        if any(self._commits.state(name, was) != was for name, was in _absolute(reads).items()):
            return False
        return self._users(reads) == _relative(reads)

    def settle(self, seen: Mapping[str, Collection[str]] | None, started_ns: int) -> dict[str, str] | None:
        """Fingerprints for what the step's watcher saw, if it could see. None if a file changed meanwhile."""
        if seen is None:
            return self._commits.everything
        if not self._tree:
            return self._commits.settle(seen)
        own = {path: path.removeprefix(MODEL)[1:] or "." for path in seen if f"{path}/".startswith(f"{MODEL}/")}
        users = self._tree.settle({name: seen[path] for path, name in own.items()}, started_ns)
        if users is None:
            return None
        return users | self._commits.settle({path: learned for path, learned in seen.items() if path not in own})

    def listing(self, sha256: str) -> Listing | None:
        """None if it is not a folder's present one, and was never kept in this store."""
        if self._tree and (present := self._tree.listing(sha256)) is not None:
            return present
        if not self._blobs.intact(sha256):
            return None
        return [(name, kind) for name, kind in json.loads(self._blobs.path(sha256).read_bytes())]

    def _users(self, reads: Mapping[str, str]) -> dict[str, str]:
        return self._tree.now(_relative(reads)) if self._tree else {}


def _absolute(reads: Mapping[str, str]) -> dict[str, str]:
    return {name: state for name, state in reads.items() if name.startswith("/")}


def _relative(reads: Mapping[str, str]) -> dict[str, str]:
    return {name: state for name, state in reads.items() if not name.startswith("/")}


def find(store: Store, job: Job) -> Record | None:
    """A record whose reads still match and whose outputs are whole, from the store or its shared cache."""
    if not job.reusable:
        return None
    readable = Readable(store, job)
    return store.find(job.step.declared, lambda record: readable.still(record.reads), originals(store, job))


def keep_listings(store: Store, job: Job, record: Record) -> None:
    """So that `explain` can later name what came or went. They stay on this machine, since a record has only hashes."""
    for name, sha256 in listings_in(record.reads).items():
        if job.tree and not store.blobs.location(sha256).exists():
            job.tree.now({name: record.reads[name]})
            if (listing := job.tree.listing(sha256)) is not None:
                store.blobs.add([digests.json_bytes(listing)], sha256)


def originals(store: Store, job: Job) -> Originals:
    """The model's own files, from which the key to the job's record in the shared cache is made."""
    if job.tree:
        return Originals(folder=job.tree.root)
    if store.remote and (commit := job.step.sources.get(MODEL)):
        return Originals(text=Mirror(store).read(commit, job.step.request["source"]["file"]) or b"")
    return Originals()


def input_changes(earlier: Record, declared: Mapping[str, Any], readable: Readable | None) -> list[Change]:
    """How the inputs now differ from those of an earlier record."""
    reads = readable.now(earlier.reads) if readable else {}
    before = dict(_flatten({**earlier.declared, "file": earlier.reads}))
    after = dict(_flatten({**declared, "file": reads}))
    if readable:
        _spell_out_listings(before, after, listings_in(earlier.reads), listings_in(reads), readable)
    return [
        Change(name, *_differing_lines(before.get(name), after.get(name)))
        for name in sorted(before.keys() | after.keys())
        if before.get(name) != after.get(name)
    ]


def _spell_out_listings(
    before: dict[str, str], after: dict[str, str], old: Mapping[str, str], new: Mapping[str, str], readable: Readable
) -> None:
    """Puts the entries of each folder whose listing differs in the place of its two hashes, if both are known."""
    for folder in old.keys() & new.keys():
        if old[folder] == new[folder]:
            continue
        listings = [readable.listing(side[folder]) for side in (old, new)]
        if None in listings:
            continue
        for inputs, listing in zip((before, after), listings, strict=True):
            del inputs[f"file {folder}"]
            for name, kind in listing or ():
                inputs[f"listed {posixpath.normpath(f'{folder}/{name}')}"] = _KINDS.get(kind, "a special file")


def nearest(
    records: Sequence[Record], label: str, declared: Mapping[str, Any], readable: Readable | None
) -> Record | None:
    """The record that the user most likely expected to be reused: the newest of that name, else the most alike."""
    similar = [record for record in records if record.kind == declared["kind"] and not privacy.is_summary(record)]
    if namesakes := [record for record in similar if record.label == label]:
        return max(namesakes, key=lambda record: record.created)
    return min(
        similar, key=lambda record: (len(input_changes(record, declared, readable)), -record.created), default=None
    )


def _flatten(value: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, item in value.items():
        if isinstance(item, Mapping):
            yield from _flatten(item, f"{prefix}{key} ")
        else:
            yield prefix + key, item if isinstance(item, str) else json.dumps(item)


def _differing_lines(before: str | None, after: str | None) -> tuple[str | None, str | None]:
    """Of a long text such as a Dockerfile, only the lines that changed."""
    if not before or not after or "\n" not in before:
        return before, after
    delta = list(difflib.ndiff(before.splitlines(), after.splitlines()))
    removed, added = ("\n".join(line[2:] for line in delta if line.startswith(sign)) for sign in "-+")
    return removed or None, added or None
