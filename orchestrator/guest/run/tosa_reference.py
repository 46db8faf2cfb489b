"""Runs a lowered graph: its delegates on the TOSA reference model, and what stayed on the CPU in torch."""

from __future__ import annotations

import operator
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed
import tosa_reference_model

from orchestrator.guest import protocol, tensors


def _tensor(flat: Any, shape: list[int], order: list[int]) -> Any:
    """From values in the order of memory."""
    return flat.reshape([shape[axis] for axis in order]).permute([order.index(axis) for axis in range(len(shape))])


def _delegate(index: int, inputs: list[Any], results: list[Any], orders: list[Any]) -> list[Any]:
    graph = (protocol.IN / f"{index}.tosa").read_bytes()
    arrays = [tensor.permute(order).contiguous().numpy() for tensor, order in zip(inputs, orders, strict=True)]
    outputs, status = tosa_reference_model.run(graph, arrays, initialize_variable_tensor_from_numpy=True)
    if status != tosa_reference_model.GraphStatus.TOSA_VALID:
        raise protocol.Failure(f"the reference model refused the TOSA graph of delegate {index}: {status}")
    return [_tensor(torch.from_numpy(array), *result) for array, result in zip(outputs, results, strict=True)]


def _call(target: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    if target == "getitem":
        return operator.getitem(*arguments)
    if target.startswith("dim_order_ops::"):  # Each delegate's inputs are put in order when it is called.
        return arguments[0].to(keywords.get("dtype") or arguments[0].dtype)
    namespace, _, name = target.partition("::")
    try:
        function = operator.attrgetter(f"{namespace}.{name}")(torch.ops)
    except AttributeError:
        raise protocol.Failure(f"{target} stayed on the CPU, and torch alone cannot run it") from None
    return function(*arguments, **keywords)


def _input(case: int, index: int, declared: dict[str, Any]) -> Any:
    data = bytearray((protocol.IN / f"inputs/{case}/{index}.bin").read_bytes())
    dtype = declared["dtype"] or {"int": "int64", "float": "float64"}.get(declared["kind"], "bool")
    value = _tensor(torch.frombuffer(data, dtype=getattr(torch, dtype)), declared["shape"], declared["dim_order"])
    return value.contiguous() if declared["kind"] == "tensor" else value.item()


def run(request: dict[str, Any]) -> dict[str, Any]:
    graph = torch.load(protocol.IN / "graph.pt", weights_only=False)
    for case in range(request["cases"]):
        _run_case(graph, request, case, f"further-{case - 1}" if case else "output")
    return {}


def _run_case(graph: dict[str, Any], request: dict[str, Any], case: int, stem: str) -> None:
    values = graph["constants"] | {
        name: _input(case, *declared)
        for name, declared in zip(graph["inputs"], enumerate(request["inputs"]), strict=True)
    }

    def resolved(value: Any) -> Any:
        if isinstance(value, set):
            return values[next(iter(value))]
        return [*map(resolved, value)] if isinstance(value, list) else value

    for name, target, arguments, keywords in graph["nodes"]:
        given = resolved(arguments)
        named = {key: resolved(value) for key, value in keywords.items()}
        if target == "output":
            first = len(request["outputs"]) - graph["outputs"]
            for index, value in enumerate(given[0][-graph["outputs"] :], first):
                tensors.write_input(value, request["outputs"][index]["dim_order"], protocol.OUT / f"{stem}-{index}.bin")
        else:
            values[name] = _delegate(target, given, **named) if isinstance(target, int) else _call(target, given, named)


if __name__ == "__main__":
    with torch.no_grad():
        protocol.serve(run)
