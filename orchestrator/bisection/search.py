"""The search of a bisect, as pure functions: which commits are still suspects, and which to test next."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from orchestrator.graph.commits import FOLDER, LISTING
from orchestrator.results.bisection import Likeness

Verdicts = Mapping[str, Likeness]
_SWAPPED: dict[Likeness, Likeness] = {"good": "bad", "bad": "good"}
_NEAR = 0.5  # A cached commit is taken if it promises this much of what the best one does.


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
        return self.oldest_first(commit for commit in shared if shared.isdisjoint(self._children[commit]))

    def oldest_first(self, commits: Iterable[str]) -> list[str]:
        return sorted(commits, key=self.position.__getitem__)


def _reached(starts: Iterable[str], edges: Mapping[str, Sequence[str]]) -> set[str]:
    reached = set(pending := list(starts))
    while pending:
        new = [commit for commit in edges[pending.pop()] if commit not in reached]
        reached.update(new)
        pending += new
    return reached


@dataclass(frozen=True)
class Open:
    """Oldest first. The change lies among `candidates`, and any of `untested` will tell more."""

    candidates: tuple[str, ...]
    untested: tuple[str, ...]


@dataclass(frozen=True)
class Conclusion:
    """Of `suspects`, oldest first, only the last could be tested. `confirmed_by` are their other parents.

    With `reverse`, the ends' shared history behaves like the bad end, so this is the change that the good end has.
    """

    suspects: tuple[str, ...]
    confirmed_by: tuple[str, ...]
    reverse: bool


def advance(ancestry: Ancestry, good: str, bad: str, verdicts: Verdicts) -> Open | Conclusion:
    """The ends are related, and have their verdicts."""
    bases = ancestry.merge_bases(good, bad)
    for base in bases:
        if base not in verdicts:
            return Open((base,), (base,))
    vouched = ancestry.ancestors(*(base for base in bases if verdicts[base] == "good"))
    if floors := [commit for commit in ancestry.ancestors(good) - vouched if verdicts.get(commit) == "bad"]:
        swapped = {commit: _SWAPPED.get(verdict, verdict) for commit, verdict in verdicts.items()}
        return _between(ancestry, floors, good, swapped, reverse=True)
    return _between(ancestry, bases, bad, verdicts, reverse=False)


def _between(
    ancestry: Ancestry, floors: Sequence[str], top: str, verdicts: Verdicts, reverse: bool
) -> Open | Conclusion:
    scope = ancestry.ancestors(top) - _with_an_older_fault(ancestry, floors, verdicts)
    earliest = ancestry.oldest_first(commit for commit in scope if verdicts.get(commit) == "bad")[0]
    later = ancestry.descendants(earliest)
    cleared = ancestry.ancestors(*floors, *(commit for commit in scope - later if verdicts.get(commit) == "good"))
    candidates = ancestry.oldest_first(ancestry.ancestors(earliest) & scope - cleared)
    if untested := [commit for commit in candidates if commit not in verdicts]:
        return Open(tuple(candidates), tuple(untested))

    suspects, met = [earliest], {earliest}
    confirmed_by: list[str] = []
    for suspect in suspects:
        for parent in (commit for commit in ancestry.parents[suspect] if commit in scope and commit not in met):
            if parent not in verdicts:
                return Open((parent,), (parent,))
            met.add(parent)
            (confirmed_by if verdicts[parent] == "good" else suspects).append(parent)
    return Conclusion(tuple(ancestry.oldest_first(suspects)), tuple(confirmed_by), reverse)


def _with_an_older_fault(ancestry: Ancestry, floors: Sequence[str], verdicts: Verdicts) -> set[str]:
    """A branch that left before a fault was fixed still has it, and says nothing about the fault that is sought."""
    sound = {floor: ancestry.ancestors(floor) for floor in floors if verdicts[floor] == "good"}
    found: set[str] = set()
    for commit in (commit for commit, verdict in verdicts.items() if verdict == "bad"):
        if fixes := [floor for floor, behind in sound.items() if commit in behind]:
            found |= ancestry.descendants(commit) - ancestry.descendants(*fixes)
    return found


def choose(
    ancestry: Ancestry,
    state: Open,
    verdicts: Verdicts,
    relevant: Container[str],
    is_cached: Callable[[str], bool] = lambda _: False,
) -> str:
    """The one that halves the `relevant` commits, keeps away from broken ones, and if possible costs nothing."""
    # One relevant commit outweighs all the others together.
    weights = {commit: 4 * len(state.candidates) if commit in relevant else 1 for commit in state.candidates}
    total = sum(weights.values())
    behind = _behind(ancestry, weights)
    chance = _chance_of_a_verdict(weights, verdicts)
    promise = {commit: min(behind[commit], total - behind[commit]) * chance(commit) for commit in state.untested}
    ranked = sorted(state.untested, key=lambda commit: -promise[commit])
    near = itertools.takewhile(lambda commit: promise[commit] >= promise[ranked[0]] * _NEAR, ranked)
    return next(filter(is_cached, near), ranked[0])


def steps_left(state: Open, relevant: Container[str]) -> int:
    """About how many more tests will need work."""
    count = sum(commit in relevant for commit in state.candidates) or len(state.candidates)
    return max(1, math.ceil(math.log2(count)))


def _behind(ancestry: Ancestry, weights: Mapping[str, int]) -> dict[str, int]:
    """The weight of each candidate's ancestors. Sets are integers' bits, since merges make them overlap."""
    heaviest = max(weights.values())
    heavy = sum(1 << index for index, weight in enumerate(weights.values()) if weight == heaviest)
    bits: dict[str, int] = {}
    for index, commit in enumerate(weights):
        bits[commit] = 1 << index
        for parent in ancestry.parents[commit]:
            bits[commit] |= bits.get(parent, 0)
    return {commit: own.bit_count() + (heaviest - 1) * (own & heavy).bit_count() for commit, own in bits.items()}


def _chance_of_a_verdict(weights: Mapping[str, int], verdicts: Verdicts) -> Callable[[str], float]:
    """Broken commits come in runs, which are as likely to end at one place as at another."""
    places = dict(zip(weights, itertools.accumulate(weights.values()), strict=True))
    broken = [place for commit, place in places.items() if verdicts.get(commit) in ("untestable", "inconclusive")]
    marks = [0, *broken, max(places.values()) + 1]

    def chance(commit: str) -> float:
        index = bisect.bisect(marks, places[commit])
        along = (places[commit] - marks[index - 1]) / (marks[index] - marks[index - 1])
        return (along if index > 1 else 1) * (1 - along if index < len(marks) - 1 else 1)

    return chance


class ReadPaths:
    """`reads` holds fingerprints by path within the repository. `whole` are paths where any change counts."""

    def __init__(self, reads: Iterable[tuple[str, str]], whole: Iterable[str] = ()) -> None:
        self._whole = set(whole)
        self._listed = set()
        for path, state in reads:
            if state.startswith(LISTING):
                self._listed.add(path)
            elif state != FOLDER:
                self._whole.add(path)

    def among(self, changes: Mapping[str, bool]) -> list[str]:
        """Of a commit's paths, each with whether only its content changed, those that matter."""
        return [path for path, is_edit in changes.items() if self._has(PurePosixPath(path), is_edit)]

    def _has(self, path: PurePosixPath, is_edit: bool) -> bool:
        is_listed = not is_edit and str(path.parent) in self._listed
        return is_listed or any(str(above) in self._whole for above in (path, *path.parents))
