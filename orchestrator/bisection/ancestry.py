"""Who descends from whom. Here a commit counts among its own ancestors and descendants."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence


class Ancestry:
    """In `parents`, each commit comes after its own."""

    def __init__(self, parents: Mapping[str, Sequence[str]]) -> None:
        self.parents = parents
        self.position = {commit: index for index, commit in enumerate(parents)}
        self._children: dict[str, list[str]] = {commit: [] for commit in parents}
        for commit, own in parents.items():
            for parent in own:
                self._children[parent].append(commit)

    @classmethod
    def line(cls, names: Sequence[str]) -> Ancestry:
        return cls({name: names[max(index - 1, 0) : index] for index, name in enumerate(names)})

    def ancestors(self, *commits: str) -> set[str]:
        return _reached(commits, self.parents)

    def descendants(self, *commits: str) -> set[str]:
        return _reached(commits, self._children)

    def merge_bases(self, one: str, other: str) -> list[str]:
        shared = self.ancestors(one) & self.ancestors(other)
        return self.oldest_first(each for each in shared if shared.isdisjoint(self._children[each]))

    def oldest_first(self, commits: Iterable[str]) -> list[str]:
        return sorted(commits, key=self.position.__getitem__)


def _reached(starts: Iterable[str], edges: Mapping[str, Sequence[str]]) -> set[str]:
    reached = set(pending := list(starts))
    while pending:
        new = [each for each in edges[pending.pop()] if each not in reached]
        reached.update(new)
        pending += new
    return reached
