"""Seeded inputs that are like a model's example, and that differ enough to move its outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from orchestrator.guest import tensors
from orchestrator.guest.export import state

Draw = Callable[[Any, Any], Any]  # From an example and a generator, to new values as float64.

_NARROW_INTEGERS = (torch.uint8, torch.int8, torch.int16)  # Pixels and audio. Wider ones are indices, sizes or masks.
_EMBEDDINGS = ("embedding", "_embedding_bag", "_embedding_bag_forward_only")
_WRITES = {"index_copy": 2, "index_put": 1, "scatter": 2}
_KEEP_INDICES = ("_to_copy", "_unsafe_view", "add", "cat", "clamp", "clone", "remainder", "stack", "sub")


def _spread(structure: float, gain: float = 1) -> Draw:
    """Values with the example's mean, deviation and range; or standard normal, if it is constant.

    A model that pools averages white noise away. So with `structure`, whole rows, columns and channels move together.
    """

    def draw(example: Any, generator: Any) -> Any:
        def normal(shape: Sequence[int]) -> Any:
            return torch.randn(shape, generator=generator, dtype=torch.float64)

        noise = normal(example.shape)
        power = 1.0
        for axis in range(example.dim() if structure else 0):
            weight = structure * torch.rand((), generator=generator).item()
            noise += weight * normal([size if other == axis else 1 for other, size in enumerate(example.shape)])
            power += weight**2
        noise *= gain / power**0.5
        values = example.double()[example.double().isfinite()]
        if values.numel() == 0 or values.min() == values.max():
            return noise if example.is_floating_point() else _over_the_type(noise, example.dtype)
        return (values.mean() + values.std() * noise).clamp(values.min(), values.max())

    return draw


# Calibration is wide, and so reaches further than what is checked, as it would with a large set of real samples.
WHITE = _spread(structure=0)
MILD = _spread(structure=0.5)
WIDE = _spread(structure=1.25, gain=1.25)


def _over_the_type(noise: Any, dtype: Any) -> Any:
    limits = torch.iinfo(dtype)
    return limits.min + (limits.max - limits.min) * (0.5 + noise / 4).clamp(0, 1)


def shrunk(example: Any, generator: Any) -> Any:
    """Values of the example's own sign and size, for a model that cannot take any others."""
    return example.double() * (1 - torch.rand(example.shape, generator=generator, dtype=torch.float64) / 2)


def near(example: Any, generator: Any) -> Any:
    """A real sample, a little changed. Each value moves by a part of its size, or of the spread if that is less."""
    values = example.double()
    finite = values[values.isfinite()]
    if finite.numel() < 2 or finite.min() == finite.max():
        return shrunk(example, generator)
    noise = torch.randn(example.shape, generator=generator, dtype=torch.float64)
    return (values + noise * values.abs().clamp(max=finite.std()) / 8).clamp(finite.min(), finite.max())


@dataclass
class Integers:
    """What a model does with its integer inputs, each by its place among the leaves.

    `tokens` index a table, and have the range that it allows. `positions` say where state is written.
    """

    tokens: dict[int, range] = field(default_factory=dict)
    positions: set[int] = field(default_factory=set)


class _Watcher(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, leaves: Sequence[Any]) -> None:
        super().__init__()
        self.found = Integers()
        self._leaves = leaves
        # By a tensor's id: the tensor, so that its id stays its own, and the inputs whose values it holds.
        self._origins = {id(leaf): (leaf, {place}) for place, leaf in enumerate(leaves) if _is_integer(leaf)}

    def _places(self, value: Any) -> set[int]:
        return {place for leaf in tensors.leaves(value) for place in self._origins.get(id(leaf), (None, ()))[1]}

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        name = function.overloadpacket.__name__.removesuffix("_")
        if name in _EMBEDDINGS:
            self._look_up(args[0].shape[0], args[1])
        elif name in ("index_select", "gather"):
            self._look_up(args[0].shape[args[1]], args[2])
        elif name == "index":
            for rows, indices in zip(args[0].shape, args[1], strict=False):
                self._look_up(rows, indices)
        elif name in _WRITES:
            self.found.positions |= self._places(args[_WRITES[name]])
        elif name == "_local_scalar_dense":
            self.found.positions |= self._places(args)
        elif (function.is_view or name in _KEEP_INDICES) and (places := self._places(args)):
            self._origins |= {id(leaf): (leaf, places) for leaf in tensors.leaves(result) if _is_integer(leaf)}
        return result

    def _look_up(self, rows: int, indices: Any) -> None:
        for place in self._places(indices):
            example = self._leaves[place]
            # The model may have added an offset on the way.
            low = max(0, int(example.min()) - int(indices.min()))
            high = min(int(example.max()) + rows - int(indices.max()), torch.iinfo(example.dtype).max)
            known = self.found.tokens.get(place, range(low, high))
            self.found.tokens[place] = range(max(low, known.start), min(high, known.stop))


def _is_integer(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in (*_NARROW_INTEGERS, torch.int32, torch.int64)


def integers_of(module: Any, example: tensors.Inputs) -> Integers:
    inputs = tensors.copied(example)
    leaves = tensors.leaves(inputs)
    if not any(map(_is_integer, leaves)):
        return Integers()
    # If this fails, so does the plain call that follows, with the model's own error.
    with suppress(Exception), state.kept(module), torch.no_grad(), _Watcher(leaves) as watcher:
        module(*inputs)
    found = watcher.found
    tokens = {place: ids for place, ids in found.tokens.items() if len(ids) > 1 and place not in found.positions}
    return Integers(tokens, found.positions)


def varied(inputs: tensors.Inputs, draw: Draw, integers: Integers, seed: int, call: int = 0) -> tensors.Inputs:
    """Masks, sizes and infinities keep their values. Positions move on by one step for each earlier `call`."""
    generator = torch.Generator().manual_seed(seed)

    def vary(place: int, example: Any) -> Any:
        if not isinstance(example, torch.Tensor):
            return example
        if ids := integers.tokens.get(place):
            values = torch.randint(ids.start, ids.stop, example.shape, generator=generator)
        elif place in integers.positions:
            values = example + call * (example.shape[-1] if example.dim() else 1)
        elif example.is_floating_point():
            values = torch.where(example.double().isfinite(), draw(example, generator), example.double())
        elif example.dtype in _NARROW_INTEGERS and not _is_a_mask(example):
            values = draw(example, generator).round()
        else:
            return example
        return torch.empty_like(example).copy_(values)

    leaves, structure = pytree.tree_flatten(inputs)
    return tuple(pytree.tree_unflatten([vary(*leaf) for leaf in enumerate(leaves)], structure))


def stay_fixed(example: tensors.Inputs, drawn: Sequence[tensors.Inputs]) -> list[int]:
    """The places of the integer inputs that are no masks, and that all of `drawn` have as in the example."""
    columns = enumerate(zip(*map(tensors.leaves, (example, *drawn)), strict=True))
    return [
        place
        for place, (leaf, *others) in columns
        if _is_integer(leaf) and leaf.numel() > 1 and not _is_a_mask(leaf) and all(map(leaf.equal, others))
    ]


def _is_a_mask(example: Any) -> bool:
    return bool(example.any() and ((example == 0) | (example == 1)).all())
