"""A .pte that runs on a shipped folder's tests: those that it came with, or those that `ship` is making."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import InputError, Location
from orchestrator.formats import shipment
from orchestrator.formats.pte import Method, MethodValue
from orchestrator.graph.node import Inputs
from orchestrator.steps.export import Case, Exported, GivenPteNode
from orchestrator.store.blobs import Blobs


@dataclass(frozen=True, kw_only=True)
class Call:
    """A test's inputs. Each of `patterns` is repeated to fill a tensor of its shape."""

    method: Method
    calls: int
    patterns: Sequence[bytes]
    shapes: Sequence[tuple[int, ...]]
    is_dynamic: bool


def with_calls(model: Exported, calls: Sequence[Call], blobs: Blobs) -> Exported:
    """In the place of its own cases."""
    cases = tuple(_case(number, call, blobs) for number, call in enumerate(calls))
    return dataclasses.replace(model, cases=cases, inputs=cases[0].inputs, references=cases[0].references)


def _case(number: int, call: Call, blobs: Blobs) -> Case:
    from orchestrator.analysis import vectors

    inputs = {}
    for index, (pattern, shape, declared) in enumerate(
        zip(call.patterns, call.shapes, call.method.inputs, strict=True)
    ):
        data = vectors.filled(pattern, math.prod(shape), declared) if declared.kind == "tensor" else pattern
        inputs[index] = blobs.add([data])
    return Case(
        name=f"test {number}",
        method=call.method,
        inputs=inputs,
        references={},
        shapes=call.shapes if call.is_dynamic else None,
        repeats=call.calls,
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class SeededNode(GivenPteNode):
    """An export, on other `calls` than its own."""

    exported: Exported
    calls: Sequence[Call]

    def compute(self, inputs: Inputs) -> Exported:
        return with_calls(self.exported, self.calls, inputs.blobs)


@dataclass(frozen=True, kw_only=True, eq=False)
class ShippedPteNode(GivenPteNode):
    """The .pte of a shipped folder."""

    def compute(self, inputs: Inputs) -> Exported:
        model = super().compute(inputs)
        shipped = self.model.shipment
        assert shipped
        if not shipped.tests:
            return model
        folder = self.model.path.parent
        calls = [_call(test, model.program.method(test.method), folder, shipped.is_dynamic) for test in shipped.tests]
        return with_calls(dataclasses.replace(model, stateful=shipped.stateful), calls, inputs.blobs)


def _call(test: shipment.Test, method: Method, folder: Path, is_dynamic: bool) -> Call:
    if not _suits(test, method, folder):
        message = f"a test of {test.method} does not suit the .pte"
        raise InputError(message, "Have the model shipped again.", Location(folder / shipment.DOCUMENT))
    return Call(
        method=method,
        calls=test.calls,
        patterns=[(folder / value.file).read_bytes() for value in test.inputs],
        shapes=[value.shape for value in test.inputs],
        is_dynamic=is_dynamic,
    )


def _suits(test: shipment.Test, method: Method, folder: Path) -> bool:
    """The folder's hashes show that it is unchanged, and not that `ship` wrote it."""
    from orchestrator.analysis import vectors

    def fits(value: shipment.TestInput, declared: MethodValue) -> bool:
        if declared.kind != "tensor":
            return True
        return vectors.is_numeric(declared) and math.prod(value.shape) <= math.prod(declared.shape)

    def is_whole(value: shipment.TestOutput) -> bool:
        if value.index >= len(method.outputs) or not vectors.is_numeric(declared := method.outputs[value.index]):
            return False
        return (folder / value.file).stat().st_size == -(-value.count // value.step) * vectors.width(declared)

    has_its_inputs = len(test.inputs) == len(method.inputs) and all(map(fits, test.inputs, method.inputs))
    return method.name == test.method and has_its_inputs and bool(test.outputs) and all(map(is_whole, test.outputs))
