"""Chooses the inputs that each method is checked and calibrated on."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from orchestrator.guest import cases, protocol, samples, seeded, sequences, shapes, tensors, user_code, variation
else:
    import cases
    import protocol
    import samples
    import seeded
    import sequences
    import shapes
    import tensors
    import user_code
    import variation

_QUANTIZED_CASES = 4  # Its error depends on the input. One case is enough for a float export.
_CALIBRATION_SETS = (8, 64)
_CALIBRATION_SEED = 1000


def as_inputs(value: Any, function: dict[str, str]) -> tensors.Inputs:
    value = (value,) if isinstance(value, torch.Tensor) else value
    if not isinstance(value, tuple | list):
        raise protocol.Failure(f"{function['name']}() gave a {type(value).__name__} for inputs, not a tuple")
    return tensors.mapped(tensors.in_runtime_layout, tuple(value))


def _inputs_of(function: dict[str, str]) -> tensors.Inputs:
    found = user_code.function(function["file"], function["name"] or "ModelInputs")
    return as_inputs(found() if callable(found) else found, function)


def methods_of(module: Any, example: tensors.Inputs, request: dict[str, Any]) -> list[cases.Method]:
    """Each with its cases and its calibration."""
    ranges, half = request.get("dynamic", {}), request["precision"] == "fp16"
    methods = [cases.Method("forward", module, example, shapes.Shapes(module, example, ranges), half)]
    for name, function in request.get("methods", {}).items():
        if not callable(member := getattr(module, name, None)):
            raise protocol.Failure(f"`methods` names '{name}', which {type(module).__name__} does not have")
        # torch.export calls only `forward`. The twin shares the module's weights and buffers.
        twin, inputs = copy.copy(module), _inputs_of(function)
        twin.__dict__["forward"] = member
        methods.append(cases.Method(name, twin, inputs, shapes.Shapes(twin, inputs, ranges), half))
    shapes.require_inputs(ranges, [method.shapes for method in methods])
    for method in methods:
        _choose(method, request)
    sequences.follow_state(methods)
    return methods


def _choose(method: cases.Method, request: dict[str, Any]) -> None:
    method.shapes.sizes(method.example, f"the example of {method.name}")
    calibration = _read_own_data(method, request) if method.name == "forward" else []
    if not method.cases:
        _add(method, method.seeded_case(method.example, seeded.WHITE, 0))
    _calibrate(method, calibration, request["calibrates"])
    if not method.samples:
        _add_seeded(method, request["quantizes"], request["calibrates"])
    elif request["calibrates"]:
        _add_unseen(method, calibration or method.samples[:1])
    _add_sizes(method)
    variation.measure(method)


def _add(method: cases.Method, case: cases.Case, name: str = "") -> None:
    sizes = method.shapes.sizes(case.inputs, name)
    case.name = name or ", ".join(f"{dimension}={size}" for dimension, size in sizes.items())
    method.cases.append(case)


def _read_own_data(method: cases.Method, request: dict[str, Any]) -> list[tensors.Inputs]:
    """Adds a case for each sample to check with, and returns those to calibrate with."""
    given, evaluation, calibration = [], [], []
    if function := request["inputs"]:
        given.append(samples.Sample(f"what {function['name']}() returned", _inputs_of(function)))
    if request.get("evaluation"):
        evaluation = samples.read("evaluation", request["evaluation"], method.example)
    if request.get("calibration") and (request["calibrates"] or not (given or evaluation)):
        limit = None if request["calibrates"] else 1
        calibration = samples.read("calibration", request["calibration"], method.example, limit)
    for sample in (*given, *evaluation, *calibration):
        method.shapes.sizes(sample.inputs, sample.origin)
    for sample in given or ([] if evaluation else calibration[:1]):
        _add(method, method.case(sample.inputs))
    for sample in evaluation:
        case = method.case(sample.inputs)
        case.label, case.is_scored = sample.label, True
        _add(method, case, sample.origin)
    method.samples = [case.inputs for case in method.cases]
    return [sample.inputs for sample in calibration]


def _calibrate(method: cases.Method, calibration: list[tensors.Inputs], is_static: bool) -> None:
    if not is_static:  # Weights are observed in one call.
        method.calibration = [[cases.Call(method, method.cases[0].inputs)]]
    elif calibration:  # In one run, since they may be the frames of a stream.
        method.calibration = [[cases.Call(method, inputs) for inputs in calibration]]
    else:
        method.calibrates_on_seeds = True
        method.calibration = [[cases.Call(method, inputs)] for inputs in method.samples[:1]]
        least, most = _CALIBRATION_SETS
        count = min(max(method.affordable_sets, least), most)
        if method.samples:
            _calibrate_on_seeds(method, method.samples[0], seeded.near, count)
        else:
            _calibrate_on_seeds(method, method.example, seeded.WIDE, count)


def _calibrate_on_seeds(method: cases.Method, like: tensors.Inputs, draw: seeded.Draw, count: int) -> None:
    for number in range(count):
        inputs = method.seeded_inputs(like, draw, _CALIBRATION_SEED + number)
        method.calibration.append([cases.Call(method, inputs)])


def _add_seeded(method: cases.Method, quantizes: bool, is_static: bool) -> None:
    if not tensors.leaves(method.example):
        return
    if tensors.same(method.cases[0].inputs, method.example):
        method.weaknesses.append(
            f"The inputs of {method.name} cannot be varied, so it was checked on its example alone. "
            "Give the model samples as `evaluation`."
        )
        return
    for seed in range(1, _QUANTIZED_CASES) if quantizes else ():
        _add(method, method.seeded_case(method.example, seeded.MILD, seed), f"seed {seed}")
    for place in seeded.stay_fixed(method.example, [case.inputs for case in method.cases]) if is_static else ():
        method.weaknesses.append(
            f"Input {place} of {method.name} cannot be varied, so it was calibrated and checked on the same values. "
            "Give the model samples as `calibration` and `evaluation`."
        )


def _add_unseen(method: cases.Method, seen: list[tensors.Inputs]) -> None:
    """Where the calibration has seen every sample that is checked."""
    if not all(any(tensors.same(sample, other) for other in seen) for sample in method.samples):
        return
    method.weaknesses.append(
        "It was checked only on samples that it was calibrated on, and on inputs near those. "
        "Give the model other samples as `evaluation`."
    )
    for seed in range(1, _QUANTIZED_CASES):
        _add(method, method.seeded_case(seen[seed % len(seen)], seeded.near, seed), f"seed {seed}")


def _add_sizes(method: cases.Method) -> None:
    first = method.cases[0].inputs
    for sizes in method.shapes.to_check():
        if sizes != method.shapes.sizes(first, "the first case"):
            resized = method.shapes.resized(first, sizes)
            # Repeated rows would hide a kernel that mixes them up.
            _add(method, method.seeded_case(resized, seeded.shrunk, 0))
            if method.calibrates_on_seeds:
                _calibrate_on_seeds(method, resized, seeded.shrunk, _QUANTIZED_CASES)
