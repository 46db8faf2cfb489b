"""Chooses the inputs that each method is checked and calibrated on, and asks the eager model what it makes of them."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

if TYPE_CHECKING:
    from orchestrator.guest import protocol, samples, shapes, tensors, user_code
else:
    import protocol
    import samples
    import shapes
    import tensors
    import user_code

SEED = 0
CALIBRATION_SETS = 4


@dataclass
class Case:
    """Inputs to check a method with, and what the eager model makes of them."""

    name: str
    inputs: tensors.Inputs
    reference: list[Any]
    label: Any = None
    is_scored: bool = False


@dataclass
class Method:
    """`module` runs it when called. The first of the first method's `cases` is the one that is timed."""

    name: str
    module: Any
    example: tensors.Inputs
    shapes: shapes.Shapes
    calibration: list[tensors.Inputs] = field(default_factory=list)
    cases: list[Case] = field(default_factory=list)


def as_inputs(value: Any, function: dict[str, str]) -> tensors.Inputs:
    value = (value,) if isinstance(value, torch.Tensor) else value
    if not isinstance(value, tuple | list):
        raise protocol.Failure(f"{function['name']}() gave a {type(value).__name__} for inputs, not a tuple")
    return tensors.mapped(tensors.in_runtime_layout, tuple(value))


def _inputs_of(function: dict[str, str]) -> tensors.Inputs:
    found = user_code.function(function["file"], function["name"] or "ModelInputs")
    return as_inputs(found() if callable(found) else found, function)


def methods_of(module: Any, example: tensors.Inputs, request: dict[str, Any]) -> list[Method]:
    ranges = request.get("dynamic", {})
    methods = [Method("forward", module, example, shapes.Shapes(module, example, ranges))]
    for name, function in request.get("methods", {}).items():
        if not callable(member := getattr(module, name, None)):
            raise protocol.Failure(f"`methods` names '{name}', which {type(module).__name__} does not have")
        # torch.export calls only `forward`. The twin shares the module's weights and buffers.
        twin, inputs = copy.copy(module), _inputs_of(function)
        twin.__dict__["forward"] = member
        methods.append(Method(name, twin, inputs, shapes.Shapes(twin, inputs, ranges)))
    shapes.require_inputs(ranges, [each.shapes for each in methods])
    return methods


@contextmanager
def state_kept(module: Any) -> Iterator[None]:
    """A model may keep state in its buffers. Each call of ours must be its first."""
    buffers = [(buffer, buffer.clone()) for buffer in module.buffers()]
    try:
        yield
    finally:
        for buffer, before in buffers:
            buffer.data.copy_(before)


def eager(module: Any, inputs: tensors.Inputs) -> list[Any]:
    with state_kept(module), torch.no_grad():
        return [tensors.as_array(each) for each in tensors.leaves(module(*tensors.copied(inputs)))]


def _finite(outputs: list[Any]) -> bool:
    return all(each is None or np.isfinite(each).all() for each in outputs)


def _input_sets(module: Any, example: tensors.Inputs, count: int) -> list[tensors.Inputs]:
    """The most varied inputs that the model can take. A logarithm, say, cannot take negative ones."""
    for draw in (tensors.spread, tensors.shrunk):
        sets = [tensors.varied(example, draw, SEED + index) for index in range(count)]
        with suppress(Exception):
            if _finite(eager(module, sets[0])):
                return sets
    return [example]


def _weaknesses(module: Any, sets: list[tensors.Inputs], reference: list[Any]) -> dict[str, str]:
    """The outputs that a broken runner could get right by accident, each with what is wrong with it."""
    outputs = {index: output for index, output in enumerate(reference) if output is not None and output.size}
    unmoved = _unmoved(module, sets, outputs)
    weak = {}
    for index, output in outputs.items():
        if not np.isfinite(output).any():
            weak[str(index)] = "not finite"
        elif not output.any():
            weak[str(index)] = "all zero"
        elif index in unmoved or (output.size > 1 and (output == output.flat[0]).all()):
            weak[str(index)] = "constant"
    return weak


def _unmoved(module: Any, sets: list[tensors.Inputs], outputs: dict[int, Any]) -> set[int]:
    """The outputs that stay the same on the other inputs."""
    varied = [each.is_floating_point() for each in tensors.leaves(sets[0]) if isinstance(each, torch.Tensor)]
    if len(sets) == 1 or (varied and not any(varied)):
        return set()
    unmoved = set(outputs)
    try:
        for inputs in sets[1:]:
            others = eager(module, inputs) if unmoved else []
            unmoved = {index for index in unmoved if _alike(outputs[index], others[index])}
    except Exception:  # It can take only its own inputs, so there is no telling.
        return set()
    # Integer inputs are not varied, and some outputs may rightly depend on them alone.
    return unmoved if all(varied) or unmoved == set(outputs) else set()


def _alike(output: Any, other: Any) -> bool:
    """Whether other inputs moved the output by no more than rounding does."""
    if output.shape != other.shape or output.dtype.kind != "f":
        return bool(np.array_equal(output, other))
    scale = np.abs(output[np.isfinite(output)]).max()
    return bool(np.allclose(output, other, rtol=0, atol=1e-5 * scale, equal_nan=True))


def _case(method: Method, name: str, inputs: tensors.Inputs, request: dict[str, Any]) -> Case:
    if request["precision"] == "fp16":  # The reference stays in fp32, but starts from the same rounded values.
        inputs = tensors.cast(tensors.cast(inputs, torch.float32, torch.half), torch.half, torch.float32)
    return Case(name, inputs, eager(method.module, inputs))


def _own_data(method: Method, request: dict[str, Any]) -> tuple[list[samples.Sample], list[samples.Sample]]:
    """The samples to check with, and those to calibrate with. Unless a model has neither, nothing is seeded."""
    checked = []
    if function := request["inputs"]:
        checked.append(samples.Sample(f"what {function['name']}() returned", _inputs_of(function)))
    if request.get("evaluation"):
        checked += samples.read("evaluation", request["evaluation"], method.example)
    calibration = checked[:1]
    if request.get("calibration") and (request["calibrates"] or not checked):
        calibration = samples.read(
            "calibration", request["calibration"], method.example, None if request["calibrates"] else 1
        )
    for each in (*checked, *calibration):
        method.shapes.sizes(each.inputs, each.origin)
    return checked or calibration[:1], calibration


def choose_inputs(method: Method, request: dict[str, Any]) -> dict[str, str]:
    """Fills in its cases and its calibration. Returns the weaknesses of its first case."""
    sizes = method.shapes.sizes(method.example, f"the example of {method.name}")
    seeded = _input_sets(method.module, method.example, CALIBRATION_SETS)
    checked, calibration = _own_data(method, request) if method.name == "forward" else ([], [])
    method.calibration = [each.inputs for each in calibration] or seeded
    for index, sample in enumerate(checked or [samples.Sample("", seeded[0])]):
        own = method.shapes.sizes(sample.inputs, sample.origin)
        is_scored = bool(request.get("evaluation")) and bool(checked) and index >= bool(request["inputs"])
        case = _case(method, sample.origin if is_scored else _named(own), sample.inputs, request)
        case.label, case.is_scored = sample.label, is_scored
        method.cases.append(case)
        sizes = own if index == 0 else sizes
    first = method.cases[0]
    for other in (each for each in method.shapes.to_check() if each != sizes):
        # Repeated rows would hide a kernel that mixes them up.
        inputs = tensors.varied(method.shapes.resized(first.inputs, other), tensors.shrunk, SEED)
        method.cases.append(_case(method, _named(other), inputs, request))
        method.calibration += [] if calibration else [inputs]
    return _weaknesses(method.module, [first.inputs, *seeded[1:]], first.reference)


def _named(sizes: dict[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())
