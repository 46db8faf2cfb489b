"""Exports one model: its .pte and ETRecord, seeded inputs, and what the eager model makes of them."""

from __future__ import annotations

import copy
import importlib
import random
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.guest import delegation, lowering, protocol, samples, shapes, tensors, user_code
else:
    import lowering  # isort: skip
    import delegation
    import protocol
    import samples
    import shapes
    import tensors
    import user_code

# After `lowering`, which loads them faster.
import executorch.version
import numpy as np
import torch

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


@contextmanager
def _blaming(what: str) -> Iterator[None]:
    try:
        yield
    except protocol.Failure:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
            raise protocol.Failure(
                f"the export ran out of memory: {user_code.describe(error)}",
                "Raise ORCHESTRATOR_MEMORY, or lower --jobs.",
            ) from error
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


def _inputs_of(function: dict[str, str]) -> tensors.Inputs:
    found = user_code.function(function["file"], function["name"] or "ModelInputs")
    return _as_inputs(found() if callable(found) else found, function)


def _methods(module: Any, example: tensors.Inputs, request: dict[str, Any]) -> list[Method]:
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


def _case(method: Method, name: str, inputs: tensors.Inputs, request: dict[str, Any]) -> Case:
    if request["precision"] == "fp16":  # The reference stays in fp32, but starts from the same rounded values.
        inputs = tensors.cast(tensors.cast(inputs, torch.float32, torch.half), torch.half, torch.float32)
    return Case(name, inputs, _eager(method.module, inputs))


def _own_data(method: Method, request: dict[str, Any]) -> tuple[list[samples.Sample], list[samples.Sample]]:
    """The samples to check with, and those to calibrate with. Unless a model has neither, nothing is seeded."""
    checked = []
    if function := request["inputs"]:
        checked.append(samples.Sample(f"what {function['name']}() returned", _inputs_of(function)))
    if request.get("evaluation"):
        checked += samples.read("evaluation", request["evaluation"])
    calibration = checked[:1]
    if request.get("calibration") and (request["calibrates"] or not checked):
        calibration = samples.read("calibration", request["calibration"], None if request["calibrates"] else 1)
    for each in (*checked, *calibration):
        method.shapes.sizes(each.inputs, each.origin)
    return checked or calibration[:1], calibration


def _choose_inputs(method: Method, request: dict[str, Any]) -> dict[str, str]:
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


def _arrange(method: Method, backend: lowering.Backend, halves: bool) -> None:
    """Afterwards its module and inputs have the layout and the type that the program is to have."""

    def arranged(inputs: tensors.Inputs) -> tensors.Inputs:
        inputs = backend.arrange(method.module, inputs)
        return tensors.cast(inputs, torch.float32, torch.half) if halves else inputs

    method.example, *method.calibration = map(arranged, (method.shapes.to_trace(method.example), *method.calibration))
    for case in method.cases:
        case.inputs = arranged(case.inputs)
    if halves:
        method.module.half()


def _traced(method: Method) -> Any:
    example = tensors.copied(method.example)
    return torch.export.export(method.module, example, dynamic_shapes=method.shapes.declared(example))


def _quantize(method: Method, plan: Any) -> None:
    example, calibration = tensors.copied(method.example), [*map(tensors.copied, method.calibration)]
    with _state_kept(method.module):
        method.module = plan.activations(method.module, example, calibration, method.shapes.declared(example))


def _write_case(program: Any, method: Method, case: Case, folder: Path) -> dict[str, Any]:
    plans = program.executorch_program.execution_plan
    plan = next(each for each in plans if len(plans) == 1 or each.name == method.name)
    values = tensors.leaves(case.inputs)
    for index, (value, slot) in enumerate(zip(values, plan.inputs, strict=True)):
        tensors.write_input(value, getattr(plan.values[slot].val, "dim_order", ()), folder / "inputs" / f"{index}.bin")
    _save(case.reference, folder / "reference")
    if case.label is not None:
        torch.save(case.label, folder / "label.pt")
    return {
        "name": case.name,
        "method": method.name,
        "shapes": [list(getattr(each, "shape", ())) for each in values] if method.shapes else None,
        "outputs": len(case.reference),
        "scored": case.is_scored,
    }


def _write_program(program: Any, request: dict[str, Any]) -> None:
    with (protocol.OUT / "model.pte").open("wb") as file:
        program.write_to_file(file)
    program.get_etrecord().save(str(protocol.OUT / "model.etrecord"))
    if request.get("weights") == "external":
        program.write_tensor_data_to_file(str(protocol.OUT))
        if not (protocol.OUT / f"{lowering.WEIGHTS}.ptd").exists():
            raise protocol.Failure("`weights: external` moved nothing: the model has no weights", "Remove it.")


def _on_ones(module: Any, example: tensors.Inputs) -> list[Any]:
    """What firmware must give, which feeds all ones. They may lie outside the calibration, so `module` is quantized."""
    with suppress(Exception):
        return _eager(module, tensors.mapped(torch.ones_like, example))
    return []


def _save(outputs: list[Any], folder: Path) -> None:
    for index, output in enumerate(outputs):
        if output is not None:
            folder.mkdir(parents=True, exist_ok=True)
            np.save(folder / f"{index}.npy", output)


def _feature(module: str, is_needed: object) -> Any:
    """One of our own modules, which cannot be imported once the user's files can."""
    return importlib.import_module(module) if is_needed else None


def _reference(request: dict[str, Any]) -> dict[str, Any]:
    """Not an export: what the eager model makes of a prompt."""
    with _blaming("this revision's export_llm does not load"):
        greedy, llm = _feature("greedy", True), _feature("llm_export", request.get("export_llm"))
    user_code.prepare(request["source"]["file"])
    with _blaming("the model raised"):
        module, example = llm.eager(llm.configured(request)) if llm else _build(request["source"])
    return dict(greedy.generate(module, example, request["prompt"], request["new_tokens"]))


def _through_export_llm(request: dict[str, Any]) -> dict[str, Any]:
    with _blaming("this revision's export_llm does not load"):
        llm = _feature("llm_export", True)
    user_code.prepare(request["source"]["file"])
    with _blaming("the model raised"):
        module, example = llm.eager(config := llm.configured(request))
        llm.check_groups(module, config)
        case = Case("", example, _eager(module, example))
        method = Method("forward", None, example, shapes.Shapes(module, example, {}))
        del module  # export_llm loads its own.
    with _blaming("export_llm failed"):
        _write_program(program := llm.lowered(config), request)
        facts = _write_case(program, method, case, protocol.OUT)
    if config.model.enable_dynamic_shape:
        facts["shapes"] = [list(each.shape) for each in tensors.leaves(example)]
    return {
        "commit": executorch.version.git_version,
        "torch": str(torch.__version__),
        "cases": [facts],
        "stateful": config.model.use_kv_cache,
        "quantized": request["quantizes"],
        "unquantized": [],
        "delegation": delegation.shares([program.exported_program()]),
        "weak": {},
    }


def export(request: dict[str, Any]) -> dict[str, Any]:
    _settle()
    if not (user_code.ROOT / request["source"]["file"]).is_file():
        raise protocol.Failure(f"this commit has no file {request['source']['file']}")
    if "prompt" in request or "export_llm" in request:
        return (_reference if "prompt" in request else _through_export_llm)(request)
    with _blaming(f"this revision cannot export for {request['backend']}"):
        quantizing = _feature("quantizing", request["quantizes"])
        bundling, probing = _feature("bundling", request.get("bundle")), _feature("probing", request.get("probe"))
        backend = lowering.backend(request)
    user_code.prepare(request["source"]["file"])

    with _blaming("the model raised"):
        module, example = _build(request["source"])
        methods = _methods(module, example, request)
        weak, *_ = [_choose_inputs(each, request) for each in methods]
    with _blaming("the export's own code raised"):
        backend.customise(user_code.function)

    with _blaming("the model does not export"):
        with _state_kept(module):
            probe = probing and probing.Probe(request["probe"], methods, _traced)
        methods = [probe.method] if probe else methods
        for method in methods:
            _arrange(method, backend, request["precision"] == "fp16" and backend.halves)
        if plan := quantizing and quantizing.Plan(request, backend):
            plan.weights(module)
            for method in methods:
                _quantize(method, plan)
        on_ones = _on_ones(methods[0].module, methods[0].example) if request["backend"] != "xnnpack" else []
        exported = {each.name: _traced(each) for each in methods}
        for each in exported.values() if plan else ():
            plan.review(each)
        unquantized = plan.finish() if plan and not probe else []
        if probe:
            exported, weak = {"forward": probe.tapped(exported[probe.method.name])}, {}
        quantized = any("dequantize" in str(node.target) for each in exported.values() for node in each.graph.nodes)
        program = backend.lower(exported if len(exported) > 1 else exported["forward"])
        _write_program(program, request)
        pairs = [(method, case) for method in methods for case in method.cases]
        cases = [
            _write_case(program, *pair, protocol.OUT / f"cases/{index}" if index else protocol.OUT)
            for index, pair in enumerate(pairs)
        ]
        if bundling:
            bundling.write(program, [(method.name, case.inputs, case.reference) for method, case in pairs])

    _save(on_ones, protocol.OUT / "compiler/ones")
    lowered = [program.exported_program(), *(program.exported_program(name) for name in [*exported][1:])]
    return {
        "commit": executorch.version.git_version,
        "torch": str(torch.__version__),
        "cases": cases,
        "stateful": bool(lowered[0].graph_signature.buffers_to_mutate),
        "quantized": quantized,
        "unquantized": unquantized,
        "delegation": delegation.shares(lowered),
        "weak": weak,
        **({"probe": probe.account(lowered[0])} if probe else {}),
    }


if __name__ == "__main__":
    protocol.serve(export)
