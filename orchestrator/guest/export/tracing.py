"""From a model's methods to exported graphs: tracing, rewriting their weights, and calibrating."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Sequence
from typing import Any

import torch

from orchestrator.guest import tensors
from orchestrator.guest.export import cases, failures, rewriting, state


def traced(method: cases.Method, shared: Collection[str] = ()) -> Any:
    """`shared` are the buffers that any method writes."""
    example = tensors.copied(method.example)
    with (
        failures.stage("tracing", method.module),
        failures.watching_sizes(method.module, method.shapes.ranges),
        state.kept(method.module),
        torch.no_grad(),  # Else a part under `no_grad` becomes a graph of its own, which no quantizer sees.
    ):
        exported = torch.export.export(method.module, example, dynamic_shapes=method.shapes.declared(example))
    if shared:
        state.rename_clashing_inputs(exported, shared)
    if only_read := set(shared) - method.writes:
        state.keep_variable(exported, only_read)
    return exported


def rewritten(exported: Any, is_quantized: bool, for_a_quantizer: bool) -> rewriting.Graph:
    with failures.stage("lowering"):
        graph = rewriting.Graph(exported)
        if is_quantized:
            rewriting.use_kernels_for_quantized_weights(graph)
        else:
            rewriting.fold_weights(graph)
            rewriting.fold_positions(graph)
        if for_a_quantizer:
            rewriting.make_products_linear(graph)
    return graph


def for_lowering(method: cases.Method, is_quantized: bool, for_a_quantizer: bool, shared: Collection[str] = ()) -> Any:
    """Of a method that we do not quantize. It is traced a second time only if its weights had to be rewritten."""
    exported = traced(method, shared)
    if for_a_quantizer or rewriting.computes_weights(exported):
        graph = rewritten(exported, is_quantized, for_a_quantizer)
        if graph.is_changed:
            return traced(dataclasses.replace(method, module=graph.finished(), writes=set(shared)), shared)
    return exported


def quantize(methods: Sequence[cases.Method], plan: Any, for_the_cpu: bool, shared: set[str]) -> None:
    """Afterwards each method's module is the quantized one."""

    def calibrate(method: cases.Method, observed: Any) -> None:
        for run in method.calibration:
            with state.kept(method.module), torch.no_grad():
                for call in run:
                    # An interpreter, so that a failure has a node to name.
                    runs = torch.fx.Interpreter(observed).run if call.method is method else call.method.module
                    runs(*tensors.copied(call.inputs))

    modules = []
    for method in methods:
        graph = rewritten(traced(method, shared), is_quantized=False, for_a_quantizer=for_the_cpu)
        samples = [call.inputs for run in method.calibration for call in run if call.method is method]
        with failures.stage("calibrating"):
            plan.balance(graph, method)
            modules.append(plan.quantized(graph, samples, functools.partial(calibrate, method)))
    for method, module in zip(methods, modules, strict=True):
        method.module = module
        method.writes = shared
