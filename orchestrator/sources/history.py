"""Each revision's commit and tree: from the lock and the mirror, and from its source where they lack it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from orchestrator import digests, progress, urls
from orchestrator.errors import InputError, Location
from orchestrator.manifest import revisions
from orchestrator.manifest.revisions import Checkout, Ref
from orchestrator.pins.lockfile import NotLocked
from orchestrator.sources import checkouts, refs
from orchestrator.sources.checkouts import Checkouts, Snapshot
from orchestrator.sources.mirror import Mirror
from orchestrator.sources.trees import Tree
from orchestrator.store.local import Store

# What may be done when something is lacking. Each allows more than the one before.
Reach = Literal["nothing", "fetch", "resolve", "update"]


class NotFetched(NotLocked):
    """The lock may well be current, but what it names is not at hand."""


class History:
    """It adds to `commits`, which is the lock's. What `reach` forbids raises NotLocked."""

    def __init__(self, store: Store, offline: bool, left_out: Collection[Path] = ()) -> None:
        self.mirror = Mirror(store, offline)
        self.commits: dict[str, str] = {}
        self.reach: Reach = "nothing"
        self._checkouts = Checkouts(self.mirror, store, left_out)
        self._snapshots: dict[Path, Snapshot] = {}
        self._trees: dict[tuple[str, str], Tree] = {}
        self._updated: set[str] = set()
        self._vouched: set[str] = set()

    def vouch(self, commit: str) -> None:
        """For a commit of a history that was fetched. Named by its hash, it then needs no line in the lock."""
        if not self.mirror.has(commit):
            self.mirror.mark_whole(commit)
        self._vouched.add(commit)

    def locked(self, name: str, resolve: Callable[[], str]) -> str:
        """The commit that the lock has under `name`. It moves only on an update."""
        before = self.commits.get(name)
        if before and (self.reach != "update" or name in self._updated):
            return before
        if self.reach in ("nothing", "fetch"):
            raise NotLocked(name)
        self.commits[name] = resolve()
        self._updated.add(name)
        if before and before != self.commits[name]:
            progress.notice(f"The lock moved {name} from {before[:12]} to {self.commits[name][:12]}.")
        return self.commits[name]

    def commit(self, name: str, revision: Ref | Checkout, source: str) -> str:
        """A checkout is taken as it is now, and is never locked."""
        if isinstance(revision, Checkout):
            return self.snapshot(revision.path).commit
        if name in self._vouched:
            return name

        def resolve() -> str:
            # `pr/1^base` is the base of the very head that `pr/1` is locked to.
            plain = dataclasses.replace(revision, steps="")
            start = self.commit(name.removesuffix(revision.steps), plain, source) if revision.steps else None
            return refs.resolve(self.mirror, refs.url_of(revision, source), revision, start)

        return self.locked(name, resolve)

    def snapshot(self, folder: Path, plain_too: bool = False) -> Snapshot:
        if folder not in self._snapshots:
            self._snapshots[folder] = self._checkouts.snapshot(folder, plain_too)
        return self._snapshots[folder]

    def tree_of(self, name: str, revision: Ref | Checkout, source: str) -> Tree:
        commit = self.commit(name, revision, source)
        if isinstance(revision, Checkout):
            return self.tree(commit, checkouts.origin_of(revision.path) or str(revision.path), name)
        return self.tree(commit, refs.url_of(revision, source), name)

    def pinned(self, name: str, url: str, revision: str) -> Tree:
        """Another repository that a build needs, at the commit that the lock has for `revision`."""
        meant = revisions.parse(revision, Path(), None)
        if not isinstance(meant, Ref) or meant.url or meant.owner:
            raise InputError(f"'{revision}' is no revision of {name}", "Name a tag, branch or commit.")
        key = f"{name} {revision} {digests.of_json(urls.without_secrets(url))[:8]}"
        return self.tree(self.commit(key, meant, url), url, f"{name} {revision}")

    def tree(self, commit: str, url: str, label: str) -> Tree:
        if (commit, url) not in self._trees:
            self._obtain(url, commit, label)
            self._trees[commit, url] = Tree(self.mirror, commit, url, self._obtain)
        return self._trees[commit, url]

    def _obtain(self, url: str, commit: str, label: str) -> None:
        if self.mirror.has(commit):
            return None
        for snapshot in self._snapshots.values():
            if commit in snapshot.submodules:
                return self._checkouts.copy(snapshot.submodules[commit], commit)
        if self.reach == "nothing":
            raise NotFetched(f"tree of {label}")
        if not url:
            raise InputError(f"{label} has no address", "Add it to .gitmodules.")
        try:
            if self.mirror.fetch(url, commit, label):
                return None
        except InputError as error:
            raise InputError(f"{label} cannot be fetched: {error.message}", error.remedy) from error
        raise InputError(
            f"{label} is commit {commit}, which {url} does not have",
            "Push that commit there, or choose another revision. `orchestrator lock --update` moves a branch.",
        )


@contextmanager
def blaming(at: Location | None) -> Iterator[None]:
    """Gives a line of the manifest to the errors inside that have none."""
    try:
        yield
    except InputError as error:
        if error.at or at is None:
            raise
        raise InputError(error.message, error.remedy, at) from error
