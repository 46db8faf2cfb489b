"""All that a job may read beside its declared inputs: the user's folder, and the commits that it has mounted."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from orchestrator.graph.commits import Commits
from orchestrator.graph.step import MODEL, Job
from orchestrator.sources.mirror import Mirror
from orchestrator.store.local import Store


class Readable:
    """In a record's `reads`, a commit's files have absolute names and the user's have relative ones."""

    def __init__(self, store: Store, job: Job) -> None:
        step, self._tree = job.step, job.tree
        self._commits = Commits(Mirror(store).folder, step.sources if step.is_watched else {}, step.writable)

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

    def _users(self, reads: Mapping[str, str]) -> dict[str, str]:
        return self._tree.now(_relative(reads)) if self._tree else {}


def _absolute(reads: Mapping[str, str]) -> dict[str, str]:
    return {name: state for name, state in reads.items() if name.startswith("/")}


def _relative(reads: Mapping[str, str]) -> dict[str, str]:
    return {name: state for name, state in reads.items() if not name.startswith("/")}
