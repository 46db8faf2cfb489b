"""Exports one model: its .pte and ETRecord, seeded inputs, and what the eager model makes of them."""

from __future__ import annotations

import functools
import random
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from orchestrator.guest import backends  # It loads the libraries below faster.

# isort: split
import executorch.version
import numpy as np
import torch

from orchestrator.guest import protocol, tensors
from orchestrator.guest.export import cases, checked_inputs, greedy, nodes, shapes, state, user_code

_SEED = 0
_FILLED_BY_EVERY_FIRMWARE = (torch.int32, torch.float32, torch.int8)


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


def _make_deterministic() -> None:
    """The same numbers on any machine: fixed seeds, one thread, and no kernels chosen by the CPU's model."""
    random.seed(_SEED)
    np.random.seed(_SEED)
    torch.manual_seed(_SEED)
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
    for traced in (part for part in built[0].modules() if isinstance(part, torch.fx.GraphModule)):
        if node := next(filter(nodes.is_training, traced.graph.nodes), None):
            raise protocol.Failure(
                f"the model was traced in training mode, as its {nodes.operator(node)} shows",
                "Call eval() on it before torch.export.export.",
            )
    # XNNPACK chooses its own layout for weights, and refuses those that `.to(channels_last)` has turned.
    for weight in (*built[0].parameters(), *built[0].buffers()):
        if type(weight.data) is torch.Tensor and weight.dim() == 4:
            weight.data = weight.data.contiguous()
    return built[0].eval().requires_grad_(False), checked_inputs.as_inputs(built[1], function)


def _arrange(method: cases.Method, backend: backends.Lowering, halves: bool) -> None:
    """Afterwards its module and inputs have the layout and the type that the program is to have."""

    def arranged(inputs: tensors.Inputs) -> tensors.Inputs:
        inputs = backend.arrange(method.module, inputs)
        return tensors.cast(inputs, torch.float32, torch.half) if halves else inputs

    method.example = arranged(method.shapes.to_trace(method.example))
    for case in method.cases:
        case.inputs = arranged(case.inputs)
        case.earlier = [cases.Call(call.method, arranged(call.inputs)) for call in case.earlier]
    method.calibration = [
        [cases.Call(call.method, arranged(call.inputs)) for call in run] for run in method.calibration
    ]
    if halves:
        method.module.half()


def _traced(method: cases.Method, shared: Collection[str] = ()) -> Any:
    """`shared` are the buffers that any method writes."""
    example = tensors.copied(method.example)
    with state.kept(method.module):
        exported = torch.export.export(method.module, example, dynamic_shapes=method.shapes.declared(example))
    if shared:
        state.rename_clashing_inputs(exported, shared)
    if only_read := set(shared) - method.writes:
        state.keep_variable(exported, only_read)
    return exported


def _quantize(methods: list[cases.Method], plan: Any, shared: set[str]) -> None:
    def calibrate(method: cases.Method, observed: Any) -> None:
        for run in method.calibration:
            with state.kept(method.module), torch.no_grad():
                for call in run:
                    (observed if call.method is method else call.method.module)(*tensors.copied(call.inputs))

    if plan.observes:
        modules = [
            plan.activations(_traced(method, shared), functools.partial(calibrate, method)) for method in methods
        ]
        for method, module in zip(methods, modules, strict=True):
            method.module = module
            method.writes = shared


def _write_case(program: Any, method: cases.Method, case: cases.Case, folder: Path) -> dict[str, Any]:
    """The inputs of its earlier calls are numbered before its own."""
    plans = program.executorch_program.execution_plan
    values = list[Any]()
    calls = [*case.earlier, cases.Call(method, case.inputs)]
    for call in calls:
        plan = next(plan for plan in plans if len(plans) == 1 or plan.name == call.method.name)
        for value, slot in zip(tensors.leaves(call.inputs), plan.inputs, strict=True):
            order = getattr(plan.values[slot].val, "dim_order", ())
            tensors.write_input(value, order, folder / "inputs" / f"{len(values)}.bin")
            values.append(value)
    _save(case.reference, folder / "reference")
    _save(case.variation, folder / "variation")
    if case.label is not None:
        torch.save(case.label, folder / "label.pt")
    is_dynamic = any(call.method.shapes for call in calls)
    return {
        "name": case.name,
        "method": method.name,
        "shapes": [list(getattr(value, "shape", ())) for value in values] if is_dynamic else None,
        "outputs": len(case.reference),
        "scored": case.is_scored,
        "earlier": [call.method.name for call in case.earlier],
        "repeats": case.repeats,
        "group": case.group,
    }


def _write_program(program: Any, request: dict[str, Any]) -> None:
    with (protocol.OUT / "model.pte").open("wb") as file:
        program.write_to_file(file)
    program.get_etrecord().save(str(protocol.OUT / "model.etrecord"))
    if request.get("weights") == "external":
        program.write_tensor_data_to_file(str(protocol.OUT))
        if not (protocol.OUT / f"{backends.WEIGHTS}.ptd").exists():
            raise protocol.Failure("`weights: external` moved nothing: the model has no weights", "Remove it.")


def _on_ones(module: Any, example: tensors.Inputs) -> dict[str, list[Any]]:
    """What firmware must give, by folder: on all ones, and on ones in only the types that Zephyr's sample fills.

    They may lie outside the calibration, so `module` is the quantized one.
    """

    def as_the_sample_fills(tensor: Any) -> Any:
        return torch.full_like(tensor, int(tensor.dtype in _FILLED_BY_EVERY_FIRMWARE))

    references = {}
    for folder, fill in (("ones", torch.ones_like), ("ones-or-zeros", as_the_sample_fills)):
        with suppress(Exception):
            references[folder] = cases.eager(module, tensors.mapped(fill, example))
    return references


def _save(outputs: list[Any], folder: Path) -> None:
    for index, output in enumerate(outputs):
        if output is not None:
            folder.mkdir(parents=True, exist_ok=True)
            np.save(folder / f"{index}.npy", output)


def _reference(request: dict[str, Any]) -> dict[str, Any]:
    """Not an export: what the eager model makes of a prompt."""
    with _blaming("this revision's export_llm does not load"):
        if "export_llm" in request:
            from orchestrator.guest.export import llm_export
    user_code.prepare(request["source"]["file"])
    with _blaming("the model raised"):
        if "export_llm" in request:
            module, example = llm_export.eager(llm_export.configured(request))
        else:
            module, example = _build(request["source"])
    return greedy.generate(module, example, request["prompt"], request["new_tokens"])


def _through_export_llm(request: dict[str, Any]) -> dict[str, Any]:
    with _blaming("this revision's export_llm does not load"):
        from orchestrator.guest.export import llm_export
    user_code.prepare(request["source"]["file"])
    with _blaming("the model raised"):
        module, example = llm_export.eager(config := llm_export.configured(request))
        llm_export.check_groups(module, config)
        case = cases.Case("", example, cases.eager(module, example))
        method = cases.Method("forward", None, example, shapes.Shapes(module, example, {}))
        del module  # export_llm loads its own.
    with _blaming("export_llm failed"):
        _write_program(program := llm_export.lowered(config), request)
        facts = _write_case(program, method, case, protocol.OUT)
    if config.model.enable_dynamic_shape:
        facts["shapes"] = [list(leaf.shape) for leaf in tensors.leaves(example)]
    return {
        "commit": executorch.version.git_version,
        "torch": str(torch.__version__),
        "cases": [facts],
        "stateful": config.model.use_kv_cache,
        "quantized": request["quantizes"],
        "unquantized": [],
        "delegation": nodes.delegated_shares([program.exported_program()]),
        "weak": {},
        "weaknesses": ["It was checked on one call with its example. An experiment with a `prompt` checks more."],
        "shared_state": [],
    }


def export(request: dict[str, Any]) -> dict[str, Any]:
    _make_deterministic()
    if not (user_code.ROOT / request["source"]["file"]).is_file():
        raise protocol.Failure(f"this commit has no file {request['source']['file']}")
    if "prompt" in request:
        return _reference(request)
    if "export_llm" in request:
        return _through_export_llm(request)
    return _export_module(request)


def _export_module(request: dict[str, Any]) -> dict[str, Any]:
    with _blaming(f"this revision cannot export for {request['backend']}"):
        # Only where they are needed, since a revision may lack what they import.
        if request["quantizes"]:
            from orchestrator.guest.export import quantizing
        if request.get("bundle"):
            from orchestrator.guest.export import bundling
        if request.get("probe"):
            from orchestrator.guest.export import probing
        backend = backends.lowering(request)
    user_code.prepare(request["source"]["file"])

    with _blaming("the model raised"):
        module, example = _build(request["source"])
        methods = checked_inputs.methods_of(module, example, request)
        weak = cases.weak_outputs(methods[0])
        shared = {buffer for method in methods for buffer in method.writes}
    with _blaming("the export's own code raised"):
        backend.customise(user_code.function)

    with _blaming("the model does not export"):
        with state.kept(module):
            probe = probing.Probe(request["probe"], methods, _traced) if request.get("probe") else None
        methods = [probe.method] if probe else methods
        for method in methods:
            _arrange(method, backend, backend.is_fp16 and backend.halves_the_module)
        plan = quantizing.Plan(request, backend) if request["quantizes"] else None
        if plan:
            plan.weights(module)
            _quantize(methods, plan, shared)
        on_ones = _on_ones(methods[0].module, methods[0].example) if backend.saves_outputs_on_ones else {}
        exported = {method.name: _traced(method, shared) for method in methods}
        if shared and len(methods) > 1:
            backend.share_state()
        shared_state = state.used_by_several(exported.values(), shared)
        if plan:
            for traced in exported.values():
                plan.review(traced)
        unquantized = plan.finish() if plan and not probe else []
        if probe:
            exported = {"forward": probe.tapped(exported[probe.method.name])}
            weak = {}
        quantized = any("dequantize" in str(node.target) for traced in exported.values() for node in traced.graph.nodes)
        program = backend.lower(exported if len(exported) > 1 else exported["forward"])
        _write_program(program, request)
        pairs = cases.in_order(methods)
        written = [
            _write_case(program, *pair, protocol.OUT / f"cases/{index}" if index else protocol.OUT)
            for index, pair in enumerate(pairs)
        ]
        if request.get("bundle"):
            single = [(method, case) for method, case in pairs if not case.earlier and case.repeats == 1]
            bundling.write(program, [(method.name, case.inputs, case.reference) for method, case in single])

    for folder, outputs in on_ones.items():
        _save(outputs, protocol.OUT / "compiler" / folder)
    lowered = [program.exported_program(), *(program.exported_program(name) for name in [*exported][1:])]
    return {
        "commit": executorch.version.git_version,
        "torch": str(torch.__version__),
        "cases": written,
        "stateful": bool(lowered[0].graph_signature.buffers_to_mutate),
        "quantized": quantized,
        "unquantized": unquantized,
        "delegation": nodes.delegated_shares(lowered),
        "weak": weak,
        "weaknesses": [weakness for method in methods for weakness in method.weaknesses],
        "shared_state": shared_state,
        **({"probe": probe.account(lowered[0])} if probe else {}),
    }


def main() -> None:
    protocol.serve(export)


if __name__ == "__main__":
    main()
