"""Two cells side by side: the ratio, how far to trust it, and their operators matched."""

from __future__ import annotations

import difflib
import itertools
import math
import statistics
from collections.abc import Mapping, Sequence

from orchestrator.analysis import movement, sequential
from orchestrator.analysis.operators import family
from orchestrator.results import CellResult, Comparison, Cost, Operator, OperatorPair, Verdict
from orchestrator.results.movement import Movement

SAME = (0.98, 1.02)
_STUDENT_T_99 = {1: 63.657, 2: 9.925, 3: 5.841, 4: 4.604}  # By degrees of freedom, two-sided.


def compare(
    baseline: CellResult,
    candidate: CellResult,
    settings: Sequence[Mapping[str, object]],
    in_turns: bool = False,
    sme2_was_traced: bool = False,
) -> Comparison:
    """Both cells have a cost, in one unit. `settings` holds, for each, all that could affect it.

    `in_turns` says that their processes were taken in rounds, as `sequential` describes.
    """
    before, after = baseline.cost, candidate.cost
    assert before and after
    names = dict.fromkeys([*settings[0], *settings[1]])
    differences = tuple(name for name in names if settings[0].get(name) != settings[1].get(name))
    exact = before.kind == after.kind != "measured" and baseline.threads == candidate.threads == 1
    if in_turns:
        bounds = sequential.interval(
            *(sequential.Times([*cost.samples], [*cost.process_medians]) for cost in (before, after))
        )
    else:
        bounds = _range(before, after) if exact else confidence(before, after)

    notes = []
    if len(differences) > 1:
        notes.append(f"The sides differ in more than one thing, so the cause is not known: {', '.join(differences)}.")
    if not differences:
        notes.append("The sides differ in nothing but their names.")
    if "SME2" in differences and not (_ran_sme2(baseline) or _ran_sme2(candidate)):
        hint = " An experiment with `mode: xnntrace` would show which were chosen." if in_turns else ""
        notes.append(
            "A kernel trace shows that SME2 kernels were chosen, though not which of them ran."
            if sme2_was_traced
            else f"There is no evidence that an SME2 kernel ran on either side.{hint}"
        )
    if bounds is None:
        notes.append("One process gives no interval." + " Set `runs` to 5 or more." * bool(before.process_medians))
    elif in_turns and verdict(bounds) == "inconclusive":
        notes.append(f"Sampling ended after {len(before.process_medians)} rounds. A larger `budget` may settle it.")
    elif before.kind == "measured" and not in_turns:
        notes.append(
            "The sides were timed one after the other, so a change in the host's load would show as a difference."
        )
    return Comparison(
        baseline=baseline.id,
        candidate=candidate.id,
        ratio=before.median / after.median,
        interval=bounds,
        verdict=verdict(bounds),
        differences=differences,
        notes=tuple(notes),
        operators=tuple(match(baseline.operators, candidate.operators)),
        modules=moved(baseline, candidate, verdict(bounds)),
    )


def moved(baseline: CellResult, candidate: CellResult, found: Verdict) -> tuple[Movement, ...]:
    """Costs that vary from run to run name no module unless their totals were `found` to differ."""
    if movement.varies(baseline, candidate) and found not in ("better", "worse"):
        return ()
    return movement.moved(baseline, candidate)


def verdict(interval: tuple[float, float] | None) -> Verdict:
    if interval is None:
        return "inconclusive"
    low, high = interval
    if SAME[0] <= low and high <= SAME[1]:
        return "same"
    if low > 1:
        return "better"
    return "worse" if high < 1 else "inconclusive"


def match(baseline: Sequence[Operator], candidate: Sequence[Operator]) -> list[OperatorPair]:
    """By position and family, since a label changes with its kernel. Every operator appears once."""
    sides = [[family(operator.name) for operator in side] for side in (baseline, candidate)]
    if sides[0] == sides[1]:
        return [OperatorPair(baseline=index, candidate=index) for index in range(len(baseline))]
    pairs = []
    for _, a, a_end, b, b_end in difflib.SequenceMatcher(None, sides[0], sides[1], autojunk=False).get_opcodes():
        left, right = range(a, a_end), range(b, b_end)
        if len(left) == len(right):  # Alike, or one kind of operator in the place of another.
            pairs += [OperatorPair(baseline=i, candidate=j) for i, j in zip(left, right, strict=True)]
        else:
            alone = itertools.chain(((i, None) for i in left), ((None, j) for j in right))
            pairs += [OperatorPair(baseline=i, candidate=j) for i, j in alone]
    return pairs


def _ran_sme2(cell: CellResult) -> bool:
    """By its instructions, where they were counted. A kernel may have no name, or one that SME alone shares."""
    if cell.sme2_instructions is not None:
        return cell.sme2_instructions > 0
    return any("sme2" in name for name in cell.kernels)


def _range(before: Cost, after: Cost) -> tuple[float, float]:
    """On one thread, counts repeat exactly from process to process."""
    return min(before.samples) / max(after.samples), max(before.samples) / min(after.samples)


def confidence(before: Cost, after: Cost) -> tuple[float, float] | None:
    """A 99% interval that treats the process as the unit, since its inferences are not independent."""
    logs = [[math.log(median) for median in cost.process_medians] for cost in (before, after)]
    if (freedom := min(map(len, logs)) - 1) < 1:
        return None
    error = math.sqrt(sum(statistics.variance(side) / len(side) for side in logs))
    width = math.exp(_STUDENT_T_99[min(freedom, max(_STUDENT_T_99))] * error)
    return before.median / after.median / width, before.median / after.median * width
