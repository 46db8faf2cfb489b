"""Nested inputs, and tensors as the files that the runner and the host's check read."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

Inputs = tuple[Any, ...]


def leaves(nested: Any) -> list[Any]:
    return list(pytree.tree_leaves(nested))


def mapped(function: Callable[[Any], Any], inputs: Inputs) -> Inputs:
    return tuple(pytree.tree_map_only(torch.Tensor, function, inputs))


def copied(inputs: Inputs) -> Inputs:
    """A model may change its inputs in place."""
    return mapped(lambda tensor: tensor.clone(), inputs)


def cast(inputs: Inputs, old: Any, new: Any) -> Inputs:
    return mapped(lambda tensor: tensor.to(new) if tensor.dtype == old else tensor, inputs)


def in_runtime_layout(tensor: Any) -> Any:
    """ExecuTorch knows two layouts. Any other, such as a transposed view, becomes the default one."""
    channels_last = tensor.dim() == 4 and tensor.is_contiguous(memory_format=torch.channels_last)
    layout = torch.channels_last if channels_last and not tensor.is_contiguous() else torch.contiguous_format
    return tensor.detach().clone(memory_format=layout)


def same(inputs: Inputs, others: Inputs) -> bool:
    pairs = zip(leaves(inputs), leaves(others), strict=True)
    return all(torch.equal(one, other) if isinstance(one, torch.Tensor) else one == other for one, other in pairs)


def write_input(value: Any, dim_order: Sequence[int], path: Path) -> None:
    """Raw bytes, in the order in which the program expects them in memory."""
    if isinstance(value, torch.Tensor):
        flat = value.permute(list(dim_order)).contiguous().reshape(-1)
        data = flat.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy().tobytes()
    elif isinstance(value, bool):
        data = struct.pack("<?", value)
    elif isinstance(value, int | float):
        data = struct.pack("<q" if isinstance(value, int) else "<d", value)
    else:
        data = value.encode() if isinstance(value, str) else b""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def as_array(value: Any) -> Any:
    """An output as NumPy can hold it, or None for one that is no number."""
    if isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).detach().numpy().copy(order="C")
    return np.array(value) if isinstance(value, bool | int | float) else None
