"""For a model with state: cases of many calls, within each method and across them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.guest import cases, seeded, tensors, variation
else:
    import cases
    import seeded
    import tensors
    import variation

# State that grows without bound must outgrow its calibration during the check, as it would in use.
_CALIBRATED_CALLS, _CHECKED_CALLS = 8, 20
_CALIBRATED_RUNS = (2, 24)
_CHECKED_SEED, _CALIBRATED_SEED = 2000, 3000

_Inputs = Callable[[cases.Method, int, int], tensors.Inputs]  # From a seed, and the method's earlier calls' count.


def follow_state(methods: Sequence[cases.Method]) -> None:
    if not any(method.writes for method in methods):
        return
    for method in methods:
        orders = [[method]] if method.writes else []
        if len(methods) > 1:
            orders.append([*(other for other in methods if other is not method), method])
        if method.writes:  # Any runner can make this one.
            repeated = _possible([cases.Call(method, method.cases[0].inputs)] * _CHECKED_CALLS)
            repeated.name = f"call {len(repeated.earlier) + 1} on the same inputs"
            repeated.repeats, repeated.earlier = len(repeated.earlier) + 1, ()
            method.cases.append(repeated)
        for order in orders:
            case = _possible(_calls(order, _CHECKED_CALLS, _CHECKED_SEED, _checked_inputs))
            case.name = f"call {len(case.earlier) + 1}"
            if len(order) > 1:
                case.name += f", in turns with {', '.join(other.name for other in order[:-1])}"
            method.cases.append(case)
            if method.calibrates_on_seeds:
                _calibrate(method, order)
        later = [case for case in method.cases if case.group is None]
        for case in later:
            variation.carry_over(method.cases[0], case)
        if not all(case.earlier or case.repeats > 1 for case in later):
            method.weaknesses.append(f"The eager model fails in a second call of {method.name}: state is unchecked.")


def _calibrate(method: cases.Method, order: Sequence[cases.Method]) -> None:
    least, most = _CALIBRATED_RUNS
    for run in range(min(max(method.affordable_sets // _CALIBRATED_CALLS, least), most)):
        calls = _calls(order, _CALIBRATED_CALLS, _CALIBRATED_SEED + run * 100, _seeded_inputs)
        for sequence in (calls, calls[-len(order) :] * (len(calls) // len(order))):
            case = _possible(sequence)
            method.calibration.append([*case.earlier, cases.Call(method, case.inputs)])


def _calls(order: Sequence[cases.Method], count: int, seed: int, inputs: _Inputs) -> list[cases.Call]:
    """At least `count` of them, in rounds."""
    rounds = range(-(-count // len(order)))
    pairs = enumerate(itertools.product(rounds, order))
    return [cases.Call(method, inputs(method, seed + number, turn)) for number, (turn, method) in pairs]


def _seeded_inputs(method: cases.Method, seed: int, turn: int, draw: seeded.Draw = seeded.WIDE) -> tensors.Inputs:
    if method.samples:
        return method.seeded_inputs(method.samples[0], seeded.near, seed, turn)
    return method.seeded_inputs(method.example, draw, seed, turn)


def _checked_inputs(method: cases.Method, seed: int, turn: int) -> tensors.Inputs:
    """The user's samples come in their order, as the frames of a stream would."""
    if len(method.samples) > 1:
        return method.samples[turn % len(method.samples)]
    return _seeded_inputs(method, seed, turn, seeded.MILD)


def _possible(calls: list[cases.Call]) -> cases.Case:
    """The case of the last call. Where the eager model fails, as when its cache is full, fewer come before it."""
    *earlier, last = calls
    while earlier:
        with suppress(Exception):
            return cases.Case("", last.inputs, cases.eager(last.method.module, last.inputs, earlier), earlier=earlier)
        earlier = earlier[: len(earlier) // 2]
    return cases.Case("", last.inputs, cases.eager(last.method.module, last.inputs))
