"""Refuses ends between which there is nothing to find. Each refusal says what was seen, and names no culprit."""

from __future__ import annotations

from collections.abc import Sequence

from orchestrator.analysis.operators import category
from orchestrator.bisection.ancestry import Ancestry
from orchestrator.bisection.questions import NOTHING, PASSED, Question, Reading, are_alike
from orchestrator.errors import InputError


def check_related(ancestry: Ancestry, members: Sequence[str], names: Sequence[str]) -> None:
    if members[0] == members[1]:
        raise InputError(f"the ends behave alike: both are {members[0]}", "Name two different revisions.")
    if not ancestry.merge_bases(*members):
        raise InputError(
            f"the histories are unrelated: {names[0]} ({members[0][:12]}) and {names[1]} ({members[1][:12]}) "
            "share no commit",
            "Name two revisions of one repository. If it is a shallow clone, deepen it.",
        )


def check_readings(question: Question, found: Sequence[Reading], names: Sequence[str]) -> None:
    """`found` and `names` are the good end's and the bad end's."""
    for end, reading, name in zip(("good", "bad"), found, names, strict=True):
        if not (reading.is_usable or reading.is_unclear):
            raise InputError(f"the {end} end, {name}, cannot be tested: {reading.seen}", _another(reading))
    good, bad = found
    seen = f"{names[0]}: {good.seen}; {names[1]}: {bad.seen}"
    if question.is_cost and question.argument and max(good.value or 0, bad.value or 0) <= NOTHING:
        families = sorted({*good.costs, *bad.costs})
        known = families if question.kind == "operator" else sorted({*map(category, families)})
        raise InputError(
            f"neither end has a cost for the {question.kind} '{question.argument}'",
            f"They have: {', '.join(known)}. One that takes under a microsecond is timed as nothing.",
        )
    if good.is_unclear or bad.is_unclear:
        remedy = "Raise the experiment's `budget` or `runs`, quieten the machine, or count instructions on qemu."
        raise InputError(f"the ends' timings are inconclusive ({seen})", remedy)
    if are_alike(good, bad):
        remedy = "Move the ends further apart, or look for something else with --metric or --run."
        raise InputError(f"the ends behave alike ({seen})", remedy)
    if good.outcome and PASSED not in (good.outcome, bad.outcome):
        message = f"the good end cannot be tested: it fails too, for another cause ({seen})"
        raise InputError(message, _another(good))


def _another(reading: Reading) -> str:
    return "Choose another end." + (f" Its files are in {reading.directory}." if reading.directory else "")
