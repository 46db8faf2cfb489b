"""Exports one model: its .pte and ETRecord, seeded inputs, and what the eager model makes of them."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.guest import lowering, protocol, tensors, user_code
else:
    import lowering
    import protocol
    import tensors
    import user_code

# After `lowering`, which loads them faster.
import executorch.version
import numpy as np
import torch

SEED = 0
CALIBRATION_SETS = 4


@contextmanager
def _blaming(what: str) -> Iterator[None]:
    try:
        yield
    except protocol.Failure:
        raise
    except (Exception, SystemExit) as error:
        raise protocol.Failure(f"{what}: {user_code.describe(error)}") from error


def _settle() -> None:
    """The same numbers on any machine: fixed seeds, one thread, and no kernels chosen by the CPU's model."""
    random.seed(SEED)
    np.random.seed(SEED)
    torch.manual_seed(SEED)
    torch.set_num_threads(1)
    torch.backends.mkldnn.enabled = False
    torch.backends.nnpack.set_flags(False)


def _as_inputs(value: Any, function: dict[str, str]) -> tensors.Inputs:
    value = (value,) if isinstance(value, torch.Tensor) else value
    if not isinstance(value, tuple | list):
        raise protocol.Failure(f"{function['name']}() gave a {type(value).__name__} for inputs, not a tuple")
    return tensors.mapped(tensors.in_runtime_layout, tuple(value))


def _build(function: dict[str, str]) -> tuple[Any, tensors.Inputs]:
    if function["name"]:
        built = user_code.function(function["file"], function["name"])()
    else:  # The convention of Arm's compiler.
        built = [user_code.function(function["file"], name) for name in ("ModelUnderTest", "ModelInputs")]
    if not (isinstance(built, tuple | list) and len(built) == 2 and isinstance(built[0], torch.nn.Module)):
        raise protocol.Failure(
            f"{function['name']}() returned a {type(built).__name__}, not (module, tuple of example inputs)"
        )
    # XNNPACK chooses its own layout for weights, and refuses those that `.to(channels_last)` has turned.
    for weight in (*built[0].parameters(), *built[0].buffers()):
        if type(weight.data) is torch.Tensor and weight.dim() == 4:
            weight.data = weight.data.contiguous()
    return built[0].eval().requires_grad_(False), _as_inputs(built[1], function)


def _own_inputs(function: dict[str, str], example: tensors.Inputs) -> tensors.Inputs:
    def signature(inputs: tensors.Inputs) -> list[str]:
        return [
            f"{each.dtype}{list(each.shape)}" if isinstance(each, torch.Tensor) else repr(each)
            for each in tensors.leaves(inputs)
        ]

    inputs = _as_inputs(user_code.function(function["file"], function["name"])(), function)
    if signature(inputs) != signature(example):
        raise protocol.Failure(
            f"{function['name']}() returned {', '.join(signature(inputs))}, "
            f"but the model's example inputs are {', '.join(signature(example))}"
        )
    return inputs


@contextmanager
def _state_kept(module: Any) -> Iterator[None]:
    """A model may keep state in its buffers. Each call of ours must be its first."""
    buffers = [(buffer, buffer.clone()) for buffer in module.buffers()]
    try:
        yield
    finally:
        for buffer, before in buffers:
            buffer.data.copy_(before)


def _eager(module: Any, inputs: tensors.Inputs) -> list[Any]:
    with _state_kept(module), torch.no_grad():
        return [tensors.as_array(each) for each in tensors.leaves(module(*tensors.copied(inputs)))]


def _finite(outputs: list[Any]) -> bool:
    return all(each is None or np.isfinite(each).all() for each in outputs)


def _input_sets(module: Any, example: tensors.Inputs, count: int) -> list[tensors.Inputs]:
    """The most varied inputs that the model can take. A logarithm, say, cannot take negative ones."""
    for draw in (tensors.spread, tensors.shrunk):
        sets = [tensors.varied(example, draw, SEED + index) for index in range(count)]
        with suppress(Exception):
            if _finite(_eager(module, sets[0])):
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
            others = _eager(module, inputs) if unmoved else []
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


def _write_inputs(program: Any, inputs: tensors.Inputs) -> int:
    plan = program.executorch_program.execution_plan[0]
    for index, (value, slot) in enumerate(zip(tensors.leaves(inputs), plan.inputs, strict=True)):
        dim_order = getattr(plan.values[slot].val, "dim_order", ())
        tensors.write_input(value, dim_order, protocol.OUT / "inputs" / f"{index}.bin")
    return len(plan.inputs)


def export(request: dict[str, Any]) -> dict[str, Any]:
    precision = request["precision"]
    _settle()
    if not (user_code.ROOT / request["source"]["file"]).is_file():
        raise protocol.Failure(f"this commit has no file {request['source']['file']}")
    user_code.prepare(request["source"]["file"])

    with _blaming("the model raised"):
        module, example = _build(request["source"])
        sets = _input_sets(module, example, CALIBRATION_SETS)
        if request["inputs"]:
            sets = [_own_inputs(request["inputs"], example), *sets[1:]]
        if precision == "fp16":  # The reference stays in fp32, but starts from the same rounded values.
            sets = [
                tensors.cast(tensors.cast(each, torch.float32, torch.half), torch.half, torch.float32) for each in sets
            ]
        inputs, reference = sets[0], _eager(module, sets[0])
        weak = _weaknesses(module, sets, reference)

    with _blaming("the model does not export"):
        if precision == "fp16":
            module = module.half()
            example, inputs = (tensors.cast(each, torch.float32, torch.half) for each in (example, inputs))
        elif precision == "int8":
            calibration = [tensors.copied(each) for each in (sets[:1] if request["inputs"] else sets)]
            with _state_kept(module):
                module = lowering.quantized(module, tensors.copied(example), calibration)
        exported = torch.export.export(module, tensors.copied(example))
        quantized = any("quantized_decomposed" in str(node.target) for node in exported.graph.nodes)
        program = lowering.lower(exported, request["backend"])
        with (protocol.OUT / "model.pte").open("wb") as file:
            program.write_to_file(file)
        program.get_etrecord().save(str(protocol.OUT / "model.etrecord"))
        count = _write_inputs(program, inputs)

    (protocol.OUT / "reference").mkdir()
    for index, output in enumerate(reference):
        if output is not None:
            np.save(protocol.OUT / "reference" / f"{index}.npy", output)
    return {
        "commit": executorch.version.git_version,
        "torch": str(torch.__version__),
        "inputs": count,
        "outputs": len(reference),
        "stateful": bool(program.exported_program().graph_signature.buffers_to_mutate),
        "quantized": quantized,
        "weak": weak,
    }


if __name__ == "__main__":
    protocol.serve(export)
