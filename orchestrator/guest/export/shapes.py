"""A method's dynamic dimensions: what torch.export is told of them, and inputs at other sizes."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from orchestrator.guest import protocol, tensors


class Shapes:
    """`ranges` are the manifest's dimensions, by name. Those that name none of this method's inputs are left out."""

    def __init__(self, module: Any, example: tensors.Inputs, ranges: Mapping[str, Mapping[str, Any]]) -> None:
        self._example = example
        self._ranges = ranges
        self._axes: dict[tuple[int, int], str] = {}  # By an input's position and its axis.
        self.names = _names(module, len(example))
        for name, dimension in ranges.items():
            for key, axes in dimension["axes"].items():
                if key in self.names or (key.isdigit() and int(key) < len(example)):
                    self._add(name, key, int(key) if key.isdigit() else self.names.index(key), axes)

    def _add(self, name: str, key: str, position: int, axes: Sequence[int]) -> None:
        value = self._example[position]
        for axis in axes:
            if not (isinstance(value, torch.Tensor) and -value.dim() <= axis < value.dim()):
                raise protocol.Failure(f"dimension '{name}': input {key} is {_shown(value)}, which has no axis {axis}")
            if (other := self._axes.setdefault((position, axis % value.dim()), name)) != name:
                raise protocol.Failure(f"axis {axis} of input {key} is both '{other}' and '{name}'", "Remove one.")

    def __bool__(self) -> bool:
        return bool(self._axes)

    @property
    def ranges(self) -> dict[str, Mapping[str, Any]]:
        """Those that this method has."""
        return {name: self._ranges[name] for name in self._axes.values()}

    def sizes(self, inputs: tensors.Inputs, origin: str) -> dict[str, int]:
        """Those of its dynamic dimensions. Inputs that the exported method could not take are refused."""
        found: dict[str, int] = {}
        fits = len(inputs) == len(self._example)
        for (position, axis), name in self._axes.items() if fits else ():
            if isinstance(value := inputs[position], torch.Tensor) and axis < value.dim():
                size = value.shape[axis]
                limits = self._ranges[name]
                if not limits["min"] <= size <= limits["max"] or size % limits["multiple_of"]:
                    steps = f" in steps of {limits['multiple_of']}" * (limits["multiple_of"] > 1)
                    raise protocol.Failure(
                        f"{origin} has {name}={size}, outside its range of {limits['min']} to {limits['max']}{steps}",
                        "Widen the range in the model's `dynamic`, or change the inputs.",
                    )
                found.setdefault(name, size)
        if _signature(inputs) != (expected := _signature(self.resized(self._example, found))):
            raise protocol.Failure(
                f"{origin} is {', '.join(_signature(inputs))}, "
                f"but the model's example inputs are {', '.join(expected)}",
                "Give it the example's dtypes and shapes, or name what varies in the model's `dynamic`.",
            )
        return found

    def to_check(self) -> list[dict[str, int]]:
        """The first size of every dimension, then the second, and so on. A shorter list starts again."""
        lists = {name: self._ranges[name]["sizes"] for name in dict.fromkeys(self._axes.values())}
        return [
            {name: sizes[index % len(sizes)] for name, sizes in lists.items()}
            for index in range(max(map(len, lists.values()), default=0))
        ]

    def resized(self, inputs: tensors.Inputs, sizes: Mapping[str, int]) -> tensors.Inputs:
        """By repeating or cutting, so that indices and masks stay valid."""
        changed = list(inputs)
        for (position, axis), name in self._axes.items():
            if name in sizes:
                value = changed[position]
                changed[position] = value.index_select(axis, torch.arange(sizes[name]) % value.shape[axis])
                if not value.is_contiguous():
                    changed[position] = changed[position].contiguous(memory_format=torch.channels_last)
        return tuple(changed)

    def to_trace(self, example: tensors.Inputs) -> tensors.Inputs:
        """torch.export takes a size of 1, or of one multiple, for a constant."""
        least = {name: 2 * limits["multiple_of"] for name, limits in self._ranges.items()}
        sizes = {name: example[position].shape[axis] for (position, axis), name in self._axes.items()}
        return self.resized(example, {name: least[name] for name, size in sizes.items() if size < least[name]})

    def declared(self, example: tensors.Inputs) -> Any:
        """`dynamic_shapes` for torch.export, which finds the tensors of this very `example` by their identity."""
        if not self._axes:
            return None
        dimensions = {}
        axes = dict[int, dict[int, Any]]()
        for (position, axis), name in self._axes.items():
            if name not in dimensions:
                limits = self._ranges[name]
                step = self._ranges[name]["multiple_of"]
                root = torch.export.Dim(f"{name}_", min=limits["min"] // step, max=limits["max"] // step)
                dimensions[name] = step * root if step > 1 else root
            axes.setdefault(position, {})[axis] = dimensions[name]
        collection = torch.export.ShapesCollection()
        for position, own in axes.items():
            collection[example[position]] = own
        return collection


def require_inputs(ranges: Mapping[str, Mapping[str, Any]], methods: Sequence[Shapes]) -> None:
    known = list(dict.fromkeys(name for method in methods for name in method.names))
    count = max(len(method.names) for method in methods)
    for name, dimension in ranges.items():
        for key in dimension["axes"]:
            if key not in known and not (key.isdigit() and int(key) < count):
                raise protocol.Failure(
                    f"dimension '{name}': the model has no input '{key}'", f"Its inputs are {', '.join(known)}."
                )


def _names(module: Any, count: int) -> list[str]:
    """An input that `*args` takes has only its position."""
    parameters = inspect.signature(module.forward).parameters.values()
    named = [
        parameter.name
        for parameter in parameters
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    ]
    return [*named[:count], *map(str, range(len(named), count))]


def _shown(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, torch.Tensor) else repr(value)[:40]


def _signature(inputs: tensors.Inputs) -> list[str]:
    return [_shown(leaf) for leaf in tensors.leaves(inputs)]
