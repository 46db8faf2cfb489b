"""The arenas that a `.pte` plans, and the largest tensors in them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from orchestrator.formats import pte
from orchestrator.formats.flatbuffer import Bytes, Table
from orchestrator.results.exports import Arena, PlannedTensor

_LARGEST = 5
_TENSOR, _KERNEL_CALL, _DELEGATE_CALL = 5, 1, 2


def parse(data: Bytes) -> tuple[Arena, ...]:
    return tuple(arena for plan in Table.root(data).tables(1) for arena in _arenas(plan))


def _arenas(plan: Table) -> Iterator[Arena]:
    origins, placed = _origins(plan), dict[int, list[PlannedTensor]]()
    for index, value in enumerate(plan.tables(2)):
        tensor = value.table(1) if value.number(0, "B") == _TENSOR else None
        if tensor and (place := tensor.table(6)):
            declared = pte.value_of(value)
            bits = re.search(r"(?<=[a-z])\d+$", dtype := declared.dtype or "")
            placed.setdefault(place.number(0, "I"), []).append(
                PlannedTensor(
                    size=math.prod(declared.shape) * (int(bits[0]) // 8 if bits else 1),
                    offset=place.number(1, "I") | place.number(2, "I") << 32,
                    dtype=dtype,
                    shape=declared.shape,
                    origin=origins.get(index, "state"),
                )
            )
    for number, size in enumerate(plan.numbers(8, "q")):
        if number and size:  # The first is reserved.
            largest = sorted(placed.get(number, ()), key=lambda each: -each.size)[:_LARGEST]
            yield Arena(method=plan.text(0), id=number, size=size, largest=tuple(largest))


def _origins(plan: Table) -> dict[int, str]:
    """An operator is handed the tensor that it is to write, so the first to name one is the one that makes it."""
    origins = {value: f"input {position}" for position, value in enumerate(plan.numbers(3, "i"))}
    names = {
        _KERNEL_CALL: dict(enumerate(each.text(0) for each in plan.tables(6))),
        _DELEGATE_CALL: dict(enumerate(each.text(0) for each in plan.tables(7))),
    }
    for chain in plan.tables(5):
        for instruction in chain.tables(2):
            if (kind := instruction.number(0, "B")) in names and (call := instruction.table(1)):
                for value in call.numbers(1, "i"):
                    origins.setdefault(value, names[kind].get(call.number(0, "i"), ""))
    return origins
