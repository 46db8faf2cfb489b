"""Exports one model: its .pte and ETRecord, seeded inputs, and what the eager model makes of them."""

from __future__ import annotations

import importlib
import random
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.guest import cases, delegation, lowering, protocol, shapes, tensors, user_code
else:
    import lowering  # isort: skip
    import cases
    import delegation
    import protocol
    import shapes
    import tensors
    import user_code

# After `lowering`, which loads them faster.
import executorch.version
import numpy as np
import torch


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
    random.seed(cases.SEED)
    np.random.seed(cases.SEED)
    torch.manual_seed(cases.SEED)
    torch.set_num_threads(1)
    torch.backends.mkldnn.enabled = False
    torch.backends.nnpack.set_flags(False)


def _build(function: dict[str, str]) -> tuple[Any, tensors.Inputs]:
    if function["name"]:
        build = user_code.function(function["file"], function["name"])
        if user_code.WEIGHTS.is_dir() and not user_code.takes_weights(build):
            raise protocol.Failure(f"{function['name']}() takes no weights", "Give it a parameter `weights: Path`.")
        built = build()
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
    return built[0].eval().requires_grad_(False), cases.as_inputs(built[1], function)


def _arrange(method: cases.Method, backend: lowering.Backend, halves: bool) -> None:
    """Afterwards its module and inputs have the layout and the type that the program is to have."""

    def arranged(inputs: tensors.Inputs) -> tensors.Inputs:
        inputs = backend.arrange(method.module, inputs)
        return tensors.cast(inputs, torch.float32, torch.half) if halves else inputs

    method.example, *method.calibration = map(arranged, (method.shapes.to_trace(method.example), *method.calibration))
    for case in method.cases:
        case.inputs = arranged(case.inputs)
    if halves:
        method.module.half()


def _traced(method: cases.Method) -> Any:
    example = tensors.copied(method.example)
    return torch.export.export(method.module, example, dynamic_shapes=method.shapes.declared(example))


def _quantize(method: cases.Method, plan: Any) -> None:
    example, calibration = tensors.copied(method.example), [*map(tensors.copied, method.calibration)]
    with cases.state_kept(method.module):
        method.module = plan.activations(method.module, example, calibration, method.shapes.declared(example))


def _write_case(program: Any, method: cases.Method, case: cases.Case, folder: Path) -> dict[str, Any]:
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
        return cases.eager(module, tensors.mapped(torch.ones_like, example))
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
        case = cases.Case("", example, cases.eager(module, example))
        method = cases.Method("forward", None, example, shapes.Shapes(module, example, {}))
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
        methods = cases.methods_of(module, example, request)
        weak, *_ = [cases.choose_inputs(each, request) for each in methods]
    with _blaming("the export's own code raised"):
        backend.customise(user_code.function)

    with _blaming("the model does not export"):
        with cases.state_kept(module):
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
        written = [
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
        "cases": written,
        "stateful": bool(lowered[0].graph_signature.buffers_to_mutate),
        "quantized": quantized,
        "unquantized": unquantized,
        "delegation": delegation.shares(lowered),
        "weak": weak,
        **({"probe": probe.account(lowered[0])} if probe else {}),
    }


if __name__ == "__main__":
    protocol.serve(export)
