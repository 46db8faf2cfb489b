"""How much each output varies with the input: what the host judges an export's error against."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from orchestrator.guest import cases, seeded, tensors
else:
    import cases
    import seeded
    import tensors

_SETS = (4, 32)
_MOST_GROUPS = 8  # Each sample of an evaluation set may have a length of its own.
_SEED = 100
_MASK = -9000  # Less than this stands for minus infinity.


def measure(method: cases.Method) -> None:
    """For each group of cases: over seeded inputs, or over the user's own samples where that is more."""
    least, most = _SETS
    wanted = min(max(method.affordable_sets, least), most)
    groups: dict[str | None, list[cases.Case]] = {}
    for case in method.cases:
        groups.setdefault(case.group, []).append(case)
    for first, *others in list(groups.values())[:_MOST_GROUPS]:
        drawn = [first, *(method.seeded_case(first.inputs, seeded.WIDE, _SEED + seed) for seed in range(1, wanted))]
        first.others = [case.inputs for case in drawn]
        first.variation = _deviations(drawn)
        if own := [case for case in others if case.is_scored][:most]:
            pairs = zip(first.variation, _deviations([first, *own]), strict=True)
            first.variation = [None if one is None or other is None else np.maximum(one, other) for one, other in pairs]


def carry_over(first: cases.Case, later: cases.Case) -> None:
    """A later call's output varies as the first's does, and with the state that has built up since."""
    for index, (at_first, output) in enumerate(zip(first.variation, later.reference, strict=True)):
        drift = None if at_first is None else deviation([first.reference[index], output])
        # Of two ends of a steady drift, the deviation is over twice that of all its steps.
        later.variation.append(None if drift is None else np.maximum(at_first, drift / 2))


def _deviations(answered: Sequence[cases.Case]) -> list[Any]:
    return [*map(deviation, zip(*(case.reference for case in answered), strict=True))]


def deviation(outputs: Sequence[Any]) -> Any:
    """Of each value of one output. None for an output that is no floats, or whose size depends on the data."""
    if any(output is None or output.dtype.kind != "f" or output.shape != outputs[0].shape for output in outputs):
        return None
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.std(outputs, axis=0, ddof=1, dtype=np.float64).astype(np.float32), posinf=0)


def weak_outputs(method: cases.Method) -> dict[int, str]:
    """The outputs that a broken runner could get right by accident, each with what is wrong with it."""
    first, weak, unmoved = method.cases[0], {}, {}
    for index, output in enumerate(first.reference):
        if output is None or not output.size:
            continue
        checked = [case.reference[index] for case in method.cases]
        if not any(np.isfinite(values).any() for values in checked):
            weak[index] = "not finite"
        elif not any(values.any() for values in checked):
            weak[index] = "all zero"
        else:
            unmoved[index] = all(_alike(output, values) for values in checked) and not _moves(method, index)
    columns = list(zip(*map(tensors.leaves, first.others), strict=True))
    varied = [not all(tensors.same((column[0],), (leaf,)) for leaf in column) for column in columns]
    # Some outputs may rightly depend on nothing but a mask or a size, which are not varied.
    if any(varied) and (all(varied) or all(unmoved.values())):
        weak |= {index: "constant" for index, is_unmoved in unmoved.items() if is_unmoved}
    return weak


def _moves(method: cases.Method, index: int) -> bool:
    first = method.cases[0]
    if first.variation[index] is not None:
        return bool(first.variation[index].max() > _rounding(first.reference[index]))
    return not all(_alike(first.reference[index], method.case(inputs).reference[index]) for inputs in first.others)


def _alike(output: Any, other: Any) -> bool:
    if output.shape != other.shape or output.dtype.kind != "f":
        return bool(np.array_equal(output, other))
    return bool(np.allclose(output, other, rtol=0, atol=_rounding(output), equal_nan=True))


def _rounding(output: Any) -> float:
    ordinary = np.isfinite(output) & (output > _MASK)
    return float(1e-5 * np.abs(output[ordinary if ordinary.any() else np.isfinite(output)]).max(initial=0))
