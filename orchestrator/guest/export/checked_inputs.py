"""Chooses the inputs that each method is checked and calibrated on: the user's samples, or seeded ones."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from orchestrator.guest import protocol, tensors
from orchestrator.guest.export import cases, loading, seeded, shapes, user_code

_QUANTIZED_CASES = 4  # Its error depends on the input. One case is enough for a float export.
_CALIBRATION_SETS = (8, 64)
_CALIBRATION_SEED = 1000
# State that grows without bound must outgrow its calibration during the check, as it would in use.
_CALIBRATED_CALLS = 8
_CHECKED_CALLS = 20
_CALIBRATED_RUNS = (2, 24)
_CHECKED_CALLS_SEED = 2000
_CALIBRATED_CALLS_SEED = 3000

_Inputs = Callable[[cases.Method, int, int], tensors.Inputs]  # From a seed, and the method's earlier calls' count.
_FORMS = "A sample is a tensor, a tuple of inputs, a dict of them by name, or {'inputs': ..., 'label': ...}."


@dataclass(frozen=True)
class Sample:
    """`origin` says where it came from, in words that fit a message."""

    origin: str
    inputs: tensors.Inputs
    label: Any = None


def _read_samples(what: str, data: Mapping[str, Any], method: cases.Method, limit: int | None = None) -> list[Sample]:
    """`data` has `files`, or a function's `file` and `name`. No more is loaded than `limit` asks for."""
    samples = [_sample(*item, method) for item in itertools.islice(_items(what, data, method), limit)]
    if not samples:
        raise protocol.Failure(f"the {what} set is empty: {data['name']}() gave no sample", _FORMS)
    return samples


def first_samples(calibration: Mapping[str, Any], method: cases.Method, limit: int) -> list[tensors.Inputs]:
    """For an export that is not static, and so has not read them."""
    samples = _read_samples("calibration", calibration, method, limit)
    for sample in samples:
        method.shapes.sizes(sample.inputs, sample.origin)
    return [sample.inputs for sample in samples]


def _items(what: str, data: Mapping[str, Any], method: cases.Method) -> Iterator[tuple[str, Any]]:
    if "files" in data:
        yield from ((name, _load(name, method.shapes.names)) for name in data["files"])
        return
    given = user_code.function(data["file"], data["name"])()
    if isinstance(given, torch.Tensor | np.ndarray | Mapping | str) or not (
        isinstance(given, Iterable) or hasattr(given, "__getitem__")
    ):
        raise protocol.Failure(
            f"{data['name']}() returned a {type(given).__name__}, not a list or iterator of samples", _FORMS
        )
    yield from ((f"{what} sample {index}", item) for index, item in enumerate(given))


def _load(name: str, inputs: Sequence[str]) -> Any:
    """Never as a pickle that could run code."""
    path = user_code.ROOT / name
    try:
        if path.suffix.lower() in (".pt", ".pth"):
            return torch.load(path, map_location="cpu", weights_only=True)
        if isinstance(loaded := np.load(path, allow_pickle=False), np.ndarray):
            return loaded
        keys = [key for key in loaded.files if key != "label"]
        in_order = inputs if set(keys) == set(inputs) else keys
        return {"inputs": [loaded[key] for key in in_order], "label": loaded.get("label")}
    except Exception as error:
        raise protocol.Failure(
            f"{name} cannot be read: {user_code.describe(error)}", "Save tensors with np.save, np.savez or torch.save."
        ) from error


def _sample(origin: str, item: Any, method: cases.Method) -> Sample:
    example = method.example
    label = None
    if isinstance(item, Mapping) and "inputs" in item:
        item, label = item["inputs"], item.get("label")
    if isinstance(item, Mapping) and not (len(example) == 1 and isinstance(example[0], Mapping)):
        label = item.get("label", label)
        item = _by_name(origin, item, method)
    inputs = tuple(map(_tensor, item if isinstance(item, tuple | list) else [item]))
    if not any(getattr(leaf, "dtype", None) == torch.float64 for leaf in tensors.leaves(example)):
        inputs = tensors.cast(inputs, torch.float64, torch.float32)  # It is what NumPy saves unless told.
    # A label that is a view would be saved with all that it is a view of.
    (label,) = tensors.copied((_tensor(label),))
    return Sample(origin, tensors.mapped(tensors.in_runtime_layout, inputs), label)


def _by_name(origin: str, sample: Mapping[str, Any], method: cases.Method) -> list[Any]:
    """It may hold more, as the row of a data set does."""
    if missing := [name for name in method.shapes.names if name not in sample]:
        raise protocol.Failure(
            f"{origin} has no '{missing[0]}'", f"Give it all of the example's inputs: {', '.join(method.shapes.names)}."
        )
    return [sample[name] for name in method.shapes.names]


def _tensor(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        return value
    if (value := np.asarray(value)).dtype.kind == "U":
        return value.tolist()
    return torch.from_numpy(value.astype(value.dtype.newbyteorder("="), order="C"))


def _given_by(function: dict[str, str]) -> Any:
    found = user_code.function(function["file"], function["name"] or "ModelInputs")
    return found() if callable(found) else found


def methods_of(module: Any, example: loading.Example, request: dict[str, Any]) -> list[cases.Method]:
    """Each with its cases and its calibration."""
    ranges = request.get("dynamic", {})
    examples = {"forward": example}
    for name, function in request.get("methods", {}).items():
        if not callable(getattr(module, name, None)):
            raise protocol.Failure(f"`methods` names '{name}', which {type(module).__name__} does not have")
        examples[name] = loading.example_of(function["name"], _given_by(function))
    methods = []
    for name, own in examples.items():
        runs = loading.method(module, name, own)
        dimensions = shapes.Shapes(runs, own.inputs, ranges)
        methods.append(cases.Method(name, runs, own.inputs, dimensions, request["precision"] == "fp16"))
    shapes.require_inputs(ranges, [method.shapes for method in methods])
    for method in methods:
        _choose(method, request)
    _add_call_sequences(methods)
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
    cases.measure_variation(method)


def _add(method: cases.Method, case: cases.Case, name: str = "") -> None:
    sizes = method.shapes.sizes(case.inputs, name)
    case.name = name or ", ".join(f"{dimension}={size}" for dimension, size in sizes.items())
    method.cases.append(case)


def _read_own_data(method: cases.Method, request: dict[str, Any]) -> list[tensors.Inputs]:
    """Adds a case for each sample to check with, and returns those to calibrate with."""
    given = []
    evaluation = []
    calibration = []
    if function := request["inputs"]:
        origin = f"what {function['name']}() returned"
        inputs = _given_by(function)
        if isinstance(inputs, Mapping):
            inputs = _by_name(origin, inputs, method)
        given.append(Sample(origin, loading.example_of(function["name"], inputs).inputs))
    if request.get("evaluation"):
        evaluation = _read_samples("evaluation", request["evaluation"], method)
    if request.get("calibration") and (request["calibrates"] or not (given or evaluation)):
        limit = None if request["calibrates"] else 1
        calibration = _read_samples("calibration", request["calibration"], method, limit)
    for sample in (*given, *evaluation, *calibration):
        method.shapes.sizes(sample.inputs, sample.origin)
    for sample in given or ([] if evaluation else calibration[:1]):
        _add(method, method.case(sample.inputs))
    for sample in evaluation:
        case = method.case(sample.inputs)
        case.label = sample.label
        case.is_scored = True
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


def _add_call_sequences(methods: Sequence[cases.Method]) -> None:
    """For a model with state: cases of many calls, within each method and across them."""
    if not any(method.writes for method in methods):
        return
    for method in methods:
        orders = [[method]] if method.writes else []
        if len(methods) > 1:
            orders.append([*(other for other in methods if other is not method), method])
        if method.writes:  # Any runner can make this one.
            repeated = _possible([cases.Call(method, method.cases[0].inputs)] * _CHECKED_CALLS)
            repeated.name = f"call {len(repeated.earlier) + 1} on the same inputs"
            repeated.repeats = len(repeated.earlier) + 1
            repeated.earlier = ()
            method.cases.append(repeated)
        for order in orders:
            case = _possible(_calls(order, _CHECKED_CALLS, _CHECKED_CALLS_SEED, _checked_inputs))
            case.name = f"call {len(case.earlier) + 1}"
            if len(order) > 1:
                case.name += f", in turns with {', '.join(other.name for other in order[:-1])}"
            method.cases.append(case)
            if method.calibrates_on_seeds:
                _calibrate_state(method, order)
        later = [case for case in method.cases if case.group is None]
        for case in later:
            cases.carry_variation_over(method.cases[0], case)
        if not all(case.earlier or case.repeats > 1 for case in later):
            method.weaknesses.append(f"The eager model fails in a second call of {method.name}: state is unchecked.")


def _calibrate_state(method: cases.Method, order: Sequence[cases.Method]) -> None:
    least, most = _CALIBRATED_RUNS
    for run in range(min(max(method.affordable_sets // _CALIBRATED_CALLS, least), most)):
        calls = _calls(order, _CALIBRATED_CALLS, _CALIBRATED_CALLS_SEED + run * 100, _seeded_inputs)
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
