"""Exports one model: its .pte and ETRecord, seeded inputs, and what the eager model makes of them."""

from __future__ import annotations

import functools
import importlib
import random
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.guest import backends  # It loads the libraries below faster.

# isort: split
import executorch.version
import numpy as np
import torch

from orchestrator.guest import protocol, tensors
from orchestrator.guest.export import (
    cases,
    checked_inputs,
    failures,
    greedy,
    kernels,
    loading,
    nodes,
    places,
    shapes,
    sizes,
    source_text,
    state,
    tracing,
    user_code,
)

_SEED = 0
_FILLED_BY_EVERY_FIRMWARE = (torch.int32, torch.float32, torch.int8)


def _make_deterministic() -> None:
    """The same numbers on any machine: fixed seeds, one thread, and no kernels chosen by the CPU's model."""
    random.seed(_SEED)
    np.random.seed(_SEED)
    torch.manual_seed(_SEED)
    torch.set_num_threads(1)
    torch.backends.mkldnn.enabled = False
    torch.backends.nnpack.set_flags(False)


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


def _own_precision(methods: Collection[Any]) -> str:
    """Of a model that came quantized: what its activations have. Its weights are the same in the eager model."""
    targets = {str(node.target) for exported in methods for _, node in nodes.walk(exported.graph_module)}
    if any(target.endswith(".quantize_per_tensor.default") for target in targets):
        return "int8"
    return "int8-dynamic" if any("choose_qparams" in target for target in targets) else "fp32"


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
    if case.padding is not None:
        np.save(folder / "padding.npy", case.padding)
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
    etrecord = program.get_etrecord()
    places.add_refusals(etrecord)
    etrecord.save(str(protocol.OUT / "model.etrecord"))
    source_text.write(program.exported_program(), protocol.OUT / "model.sources")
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
    with failures.blaming("this revision's export_llm does not load"):
        if "export_llm" in request:
            from orchestrator.guest.export import llm_export
    user_code.prepare(request["source"]["file"])
    with failures.stage("loading"):
        if "export_llm" in request:
            module, example = llm_export.eager(llm_export.configured(request))
        else:
            module, given = loading.build(request["source"])
            module = loading.method(module, "forward", given)
            example = given.inputs
    return greedy.generate(module, example, request["prompt"], request["new_tokens"])


def _through_export_llm(request: dict[str, Any]) -> dict[str, Any]:
    with failures.blaming("this revision's export_llm does not load"):
        from orchestrator.guest.export import llm_export
    user_code.prepare(request["source"]["file"])
    with failures.stage("loading"):
        module, example = llm_export.eager(config := llm_export.configured(request))
        llm_export.check_groups(module, config)
        case = cases.Case("", example, cases.eager(module, example))
        method = cases.Method("forward", None, example, shapes.Shapes(module, example, {}))
        del module  # export_llm loads its own.
    with failures.blaming("export_llm failed"):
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
        "stored": sizes.stored([program.exported_program()], delegates_halve=False),
    }


def export(request: dict[str, Any]) -> dict[str, Any]:
    _make_deterministic()
    places.watch()
    if not (user_code.ROOT / request["source"]["file"]).is_file():
        raise protocol.Failure(f"this commit has no file {request['source']['file']}")
    if "prompt" in request:
        return _reference(request)
    if "export_llm" in request:
        return _through_export_llm(request)
    return _export_module(request)


def _export_module(request: dict[str, Any]) -> dict[str, Any]:
    with failures.blaming(f"this revision cannot export for {request['backend']}"):
        # Only where they are needed, since a revision may lack what they import.
        if request["quantizes"]:
            from orchestrator.guest.export import quantizing
        if request.get("bundle"):
            from orchestrator.guest.export import bundling
        if request.get("probe"):
            from orchestrator.guest.export import probing
        if request.get("ranking"):
            ranking = importlib.import_module("orchestrator.guest.export.ranking")  # By name: it is no export's input.
        backend = backends.lowering(request)
    user_code.prepare(request["source"]["file"])

    with failures.stage("loading"):
        module, example = loading.build(request["source"])
    if is_quantized := loading.is_quantized(module):
        request = _as_it_is(request)
    with failures.stage("loading", module):
        methods = checked_inputs.methods_of(module, example, request)
        weak = cases.weak_outputs(methods[0])
        if request["quantizes"] or request["precision"] == "fp16":
            cases.mark_padding(methods)
        shared = {buffer for method in methods for buffer in method.writes}
    with failures.blaming("the export's own code raised"):
        backend.customise(user_code.function)
    if request.get("ranking"):
        return dict(ranking.rank(request["ranking"], methods[0], shared, backend))
    plan = quantizing.Plan(request, backend, module) if request["quantizes"] and not is_quantized else None
    for_the_cpu = bool(plan) and backend.quantizes_for_the_cpu

    with failures.stage("tracing", module):
        trace = functools.partial(tracing.for_lowering, is_quantized=is_quantized, for_a_quantizer=for_the_cpu)
        with state.kept(module):
            probe = probing.Probe(request["probe"], methods, trace) if request.get("probe") else None
        methods = [probe.method] if probe else methods
        for method in methods:
            _arrange(method, backend, request["precision"] == "fp16" and backend.halves_the_module)
        if plan:
            tracing.quantize(methods, plan, for_the_cpu, shared)
        on_ones = _on_ones(methods[0].module, methods[0].example) if backend.saves_outputs_on_ones else {}
        exported = {method.name: (tracing.traced if plan else trace)(method, shared=shared) for method in methods}
    del module  # Its weights in floats, if they have been quantized.
    facts = _facts_of_the_traces(exported.values(), shared, is_quantized)
    if plan:
        for traced in exported.values():
            plan.review(traced)
    facts["unquantized"] = plan.finish() if plan and not probe else []

    survey = kernels.Survey()
    backend.on_edge = survey.read
    with failures.stage("lowering"):
        if probe:
            exported = {"forward": probe.tapped(exported[probe.method.name])}
        if shared and len(methods) > 1:
            backend.share_state()
        with survey.explaining():
            program = backend.lower(exported if len(exported) > 1 else exported["forward"])
        _write_program(program, request)
        pairs = cases.in_order(methods)
        facts["cases"] = [
            _write_case(program, *pair, protocol.OUT / f"cases/{index}" if index else protocol.OUT)
            for index, pair in enumerate(pairs)
        ]
        if request.get("bundle"):
            single = [(method, case) for method, case in pairs if not case.earlier and case.repeats == 1]
            bundling.write(program, [(method.name, case.inputs, case.reference) for method, case in single])
        lowered = [program.exported_program(), *(program.exported_program(name) for name in [*exported][1:])]
        facts |= _facts_of_the_program(lowered, backend, survey)

    for folder, outputs in on_ones.items():
        _save(outputs, protocol.OUT / "compiler" / folder)
    return {
        **facts,
        "weak": {} if probe else weak,
        "weaknesses": [weakness for method in methods for weakness in method.weaknesses],
        **({"probe": probe.account(lowered[0])} if probe else {}),
    }


def _as_it_is(request: dict[str, Any]) -> dict[str, Any]:
    """For a model that came quantized. It is checked as a quantized export is, and nothing calibrates it."""
    if kind := next(filter(request.get, ("modules", "operators")), None):
        raise protocol.Failure(
            f"the model is already quantized, so `{kind}` cannot apply to it",
            f"Give it an export without `{kind}`, or hand over the model in floats.",
        )
    return request | {"precision": "fp32", "quantizes": True, "calibrates": False}


def _facts_of_the_traces(exported: Collection[Any], shared: set[str], is_quantized: bool) -> dict[str, Any]:
    operators = {nodes.operator(node) or "" for traced in exported for _, node in nodes.walk(traced.graph_module)}
    return {
        "quantized": any("quantize" in operator for operator in operators),
        "own_precision": _own_precision(exported) if is_quantized else None,
        "shared_state": state.used_by_several(exported, shared),
        "random": list(dict.fromkeys(found for traced in exported for found in kernels.random_operators(traced))),
    }


def _facts_of_the_program(lowered: Sequence[Any], backend: backends.Lowering, survey: kernels.Survey) -> dict[str, Any]:
    return {
        "commit": executorch.version.git_version,
        "torch": str(torch.__version__),
        "stateful": bool(lowered[0].graph_signature.buffers_to_mutate),
        "delegation": nodes.delegated_shares(lowered),
        "stored": sizes.stored(lowered, delegates_halve=backend.is_fp16 and not backend.halves_the_module),
        "places": survey.places,
        "unsupported": survey.unsupported,
    }


def main() -> None:
    protocol.serve(export)


if __name__ == "__main__":
    main()
