"""What holds a program's bytes: its constant tensors, each with its precision."""

from __future__ import annotations

import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from orchestrator.guest.export import nodes

_LARGEST = 16
_PRECISIONS = {"float32": "fp32", "float16": "fp16", "float64": "fp64", "uint8": "int8"}
_PACKED = {"quantized_decomposed::embedding_4bit": 4, "quantized_decomposed::embedding_2bit": 2}
_CONVOLUTION = "aten::convolution"  # XNNPACK's lowering writes its weights in fp32, whatever they were.
_MADE_UP = re.compile(r"(^|\.)(_|lifted_tensor)|\.original\d+$")  # By a tracer or a quantizer.


def stored(programs: Iterable[Any], delegates_halve: bool) -> dict[str, Any]:
    """The largest `tensors`, and the bytes of all `by_precision`. Equal tensors are stored once, and so counted once.

    A delegate's are counted as XNNPACK packs them, and in fp16 if `delegates_halve`.
    """
    found: dict[tuple[Any, ...], dict[str, Any]] = {}
    for program in programs:
        for part, is_delegated in ((program, False), *((inner, True) for inner in _delegated(program.graph_module))):
            for value, tensor in _tensors(part, is_delegated):
                if is_delegated and delegates_halve and tensor["precision"] == "fp32":
                    tensor |= {"precision": "fp16", "size": tensor["size"] // 2}
                content = zlib.crc32(value.detach().contiguous().reshape(-1).view(torch.uint8).numpy())
                found.setdefault((is_delegated, content, tensor["size"]), tensor)
    totals = Counter[str]()
    for tensor in found.values():
        totals[tensor["precision"]] += tensor["size"]
    largest = sorted(found.values(), key=lambda tensor: -tensor["size"])[:_LARGEST]
    return {"tensors": largest, "by_precision": dict(totals)}


def _delegated(module: Any) -> Iterator[Any]:
    for child in module.children():
        if hasattr(child, "backend_id"):
            yield child.original_module
        else:
            yield from _delegated(child)


def _tensors(program: Any, is_delegated: bool) -> Iterator[tuple[Any, dict[str, Any]]]:
    """A quantized tensor's scales and zero points count as part of it. State is planned memory, and is left out."""
    state = set(program.graph_signature.buffers_to_mutate.values())
    names = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs if spec.target not in state}
    known = {**program.state_dict, **program.constants}
    values = {
        node: value
        for node in program.graph.find_nodes(op="placeholder")
        if node.users and isinstance(value := known.get(names.get(node.name)), torch.Tensor) and value.numel()
    }
    readers = {node: reader for node in values for reader in node.users if _converts(reader) and reader.args[0] is node}
    scales = {node: _scales(reader, values) for node, reader in readers.items()}
    parts = {part for own in scales.values() for part in own}
    for node, value in values.items():
        if node in parts:
            continue
        dtype = str(value.dtype).removeprefix("torch.")
        tensor = {"precision": _PRECISIONS.get(dtype, dtype), "shape": list(value.shape), "size": value.nbytes}
        if is_delegated and dtype == "float16" and _CONVOLUTION in map(nodes.operator, node.users):
            tensor |= {"precision": "fp32", "size": 2 * value.nbytes}
        reader = readers.get(node)
        if reader and (bits := _PACKED.get(nodes.operator(reader) or "")):
            tensor |= {"precision": f"int{bits}", "shape": [len(value), value.shape[1] * 8 // bits]}
        if reader and is_delegated and -8 in reader.args and 7 in reader.args:
            tensor |= {"precision": "int4", "size": value.nbytes // 2}
        own = [values[part] for part in scales.get(node, ())]
        if is_delegated and own:  # No zero points, and a group's scale in 16 bits.
            tensor["size"] += own[0].numel() * (2 if own[0].numel() > len(value) else 4)
        else:
            tensor["size"] += sum(part.nbytes for part in own)
        yield value, {"name": _name(node, names[node.name], is_weight=bool(reader) or value.dim() > 1), **tensor}


def _converts(node: Any) -> bool:
    return any(word in (nodes.operator(node) or "") for word in ("dequantize", "quantized_decomposed::embedding"))


def _scales(reader: Any, values: dict[Any, Any]) -> list[Any]:
    return [part for part in reader.args[1:4] if isinstance(part, torch.fx.Node) and part in values]


def _name(node: Any, own: str, is_weight: bool) -> str:
    """Where the model's own name for it is lost, it goes by the module that reads it."""
    if not _MADE_UP.search(own):
        return own
    reader = next(iter(node.users))
    if "dequantize" in (nodes.operator(reader) or ""):
        reader = next(iter(reader.users))
    return ".".join(filter(None, (nodes.module(reader), "weight" if is_weight else "constant")))
