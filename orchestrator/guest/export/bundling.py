"""A bundled program: the .pte, with each case's inputs and the outputs to expect."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from executorch.devtools.bundled_program.config import MethodTestCase, MethodTestSuite
from executorch.devtools.bundled_program.core import BundledProgram
from executorch.devtools.bundled_program.serialize import serialize_from_bundled_program_to_flatbuffer
from executorch.exir.tensor import get_scalar_type

from orchestrator.guest import protocol, tensors


def write(program: Any, cases: Sequence[tuple[str, tensors.Inputs, list[Any]]]) -> None:
    """Each case is a method's name, its inputs, and the eager model's outputs."""
    plans = {plan.name: plan for plan in program.executorch_program.execution_plan}
    suites = dict[str, list[Any]]()
    for method, inputs, reference in cases:
        declared = [plans[method].values[slot].val for slot in plans[method].outputs]
        if len(declared) != len(reference) or not all(hasattr(output, "scalar_type") for output in declared):
            raise protocol.Failure(
                f"a bundle holds only outputs that are tensors, and {method} has others or changes its inputs",
                "Remove `bundle`.",
            )
        expected = [
            torch.from_numpy(array).to(get_scalar_type(output.scalar_type))
            for array, output in zip(reference, declared, strict=True)
        ]
        suites.setdefault(method, []).append(MethodTestCase(tensors.leaves(inputs), expected))
    bundle = BundledProgram(program, [MethodTestSuite(name, tests) for name, tests in suites.items()])
    (protocol.OUT / "model.bpte").write_bytes(serialize_from_bundled_program_to_flatbuffer(bundle))
