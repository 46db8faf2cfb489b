"""One unit of a program's work, as a `.pte` holds it: a kernel's call, or a node inside a delegate."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True, eq=False, kw_only=True)
class Tensor:
    """The operations that share a tensor hold the same object, across the border of a delegate too."""

    shape: tuple[int, ...]
    bits: int
    is_float: bool
    is_constant: bool

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        """In bytes."""
        return (self.elements * self.bits + 7) // 8


@dataclass(frozen=True, kw_only=True)
class Convolution:
    """`window` is the number of positions in the kernel, and `inputs` the channels that each group reads."""

    window: int
    groups: int
    inputs: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Operation:
    """`kind` is a kernel's name, such as `aten::mm`, a backend's, or a node's, such as `fully_connected`.

    Only a convolution or a matrix product has `macs`, and only a node has the debug `handle` that an ETRecord knows.
    """

    kind: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    macs: int | None = None
    handle: int | None = None
    convolution: Convolution | None = None
