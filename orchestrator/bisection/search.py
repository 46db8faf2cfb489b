"""From the verdicts so far to the commits that are still worth a test, or to the answer.

Inference only narrows the search. The answer rests on tests alone: it is a commit that behaves the new way, with
all the untestable ones behind it, as far back as commits that behave the old way. So it is a true change even
where faults land, are reverted and land again.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from orchestrator.bisection.ancestry import Ancestry
from orchestrator.results.bisection import Likeness

Verdicts = Mapping[str, Likeness]
_SWAPPED: dict[Likeness, Likeness] = {"good": "bad", "bad": "good"}


@dataclass(frozen=True)
class Open:
    """Oldest first. The change lies among `candidates`, and any of `untested` will tell more."""

    candidates: tuple[str, ...]
    untested: tuple[str, ...]


@dataclass(frozen=True)
class Answer:
    """Of `suspects`, oldest first, only the last could be tested. `confirmed_by` are their other parents.

    With `reverse`, the ends' shared history behaves like the bad end, so this is the change that the good end has.
    """

    suspects: tuple[str, ...]
    confirmed_by: tuple[str, ...]
    reverse: bool


def advance(ancestry: Ancestry, good: str, bad: str, verdicts: Verdicts) -> Open | Answer:
    """The ends are related, and have their verdicts."""
    bases = ancestry.merge_bases(good, bad)
    for base in bases:
        if base not in verdicts:
            return Open((base,), (base,))
    vouched = ancestry.ancestors(*(base for base in bases if verdicts[base] == "good"))
    if floors := [each for each in ancestry.ancestors(good) - vouched if verdicts.get(each) == "bad"]:
        swapped = {commit: _SWAPPED.get(verdict, verdict) for commit, verdict in verdicts.items()}
        return _between(ancestry, floors, good, swapped, reverse=True)
    return _between(ancestry, bases, bad, verdicts, reverse=False)


def _between(ancestry: Ancestry, floors: Sequence[str], top: str, verdicts: Verdicts, reverse: bool) -> Open | Answer:
    scope = ancestry.ancestors(top) - _with_an_older_fault(ancestry, floors, verdicts)
    earliest = ancestry.oldest_first(each for each in scope if verdicts.get(each) == "bad")[0]
    later = ancestry.descendants(earliest)
    cleared = ancestry.ancestors(*floors, *(each for each in scope - later if verdicts.get(each) == "good"))
    candidates = ancestry.oldest_first(ancestry.ancestors(earliest) & scope - cleared)
    if untested := [each for each in candidates if each not in verdicts]:
        return Open(tuple(candidates), tuple(untested))

    suspects, met = [earliest], {earliest}
    confirmed_by: list[str] = []
    for suspect in suspects:
        for parent in (each for each in ancestry.parents[suspect] if each in scope and each not in met):
            if parent not in verdicts:
                return Open((parent,), (parent,))
            met.add(parent)
            (confirmed_by if verdicts[parent] == "good" else suspects).append(parent)
    return Answer(tuple(ancestry.oldest_first(suspects)), tuple(confirmed_by), reverse)


def _with_an_older_fault(ancestry: Ancestry, floors: Sequence[str], verdicts: Verdicts) -> set[str]:
    """A branch that left before a fault was mended still has it, and says nothing about the fault that is sought."""
    sound = {floor: ancestry.ancestors(floor) for floor in floors if verdicts[floor] == "good"}
    found: set[str] = set()
    for commit in (each for each, verdict in verdicts.items() if verdict == "bad"):
        if mended := [floor for floor, behind in sound.items() if commit in behind]:
            found |= ancestry.descendants(commit) - ancestry.descendants(*mended)
    return found
