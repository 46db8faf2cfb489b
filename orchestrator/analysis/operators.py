"""One inference as rows that add up to its total.

An ETDump's events nest: `Method::execute` holds calls, which hold kernels or a delegate's operators.
Summing them all would count the time three times, so only the leaves count and what is left is shown.
"""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from orchestrator.costs import Operator
from orchestrator.formats.etdump import Block, Event

OVERHEAD = "Overhead"
DELEGATE_OVERHEAD = "(in the delegate, outside its operators)"
RUNTIME_OVERHEAD = "(in the runtime, outside all operators)"

# Matched in order against an operator's family. `Convert` is no convolution. XNNPACK calls a look-up table invalid.
_CATEGORIES = {
    "Convolution": r"(de)?convolution|conv\dd",
    "GEMM": r"(dynamic_)?fully_connected|batch_matrix_multiply|linear|(add|b|badd)?b?mm|matmul",
    "Data Movement": (
        r"(\w+_)?copy|transpose|concat\w*|cat|stack|clone\w*|(static_)?(slice|reshape|expand_dims)|pack\w*|\w*split\w*"
        r"|constant_pad\w*|\w+_pad\dd|index\w*|gather|embedding|repeat\w*|flip|pixel_\w+|\w*space\w*|\w*dim_order\w*"
    ),
    "Elementwise": (
        r"(unary|binary)_elementwise|add|sub(tract)?|mul(tiply)?|div(ide)?|pow|m(ax|in)imum|abs|neg(ate)?|exp|log"
        r"|r?sqrt|(reciprocal_)?square(_root|d_difference)?|sin|cos|tanh|sigmoid|(approx_?)?gelu|(leaky_|p)?relu|elu"
        r"|hard_?(tanh|swish)|clamp|floor|ceil(ing)?|round|where|eq|ne|[gl][te]|logical_\w+|bitwise_\w+|convert"
        r"|(de)?quantize\w*|invalid_unary_op"
    ),
}


@dataclass(frozen=True)
class Row:
    """`event` is None for a remainder. `call` is the runtime's instruction that the row belongs to."""

    name: str
    ticks: int
    delegated: bool
    event: Event | None = None
    call: Event | None = None


def whole(block: Block) -> Event | None:
    return next((event for event in block.events if event.name == "Method::execute"), None)


def rows(block: Block) -> list[Row]:
    found: list[Row] = []
    in_delegates = 0
    for call, inner in _calls(block.events):
        is_delegate = call.name == "DELEGATE_CALL"
        if is_delegate:
            leaves = [event for event in inner if event.delegated] or [call]
            in_delegates += call.ticks - sum(leaf.ticks for leaf in leaves)
        else:
            leaves = [event for event in inner if event.name.startswith("native_call_")][-1:] or [call]
        found += [Row(leaf.name.removeprefix("native_call_"), leaf.ticks, is_delegate, leaf, call) for leaf in leaves]
    if any(row.delegated for row in found):
        found.append(Row(DELEGATE_OVERHEAD, in_delegates, delegated=True))
    total = whole(block)
    return [*found, Row(RUNTIME_OVERHEAD, (total.ticks if total else 0) - sum(row.ticks for row in found), False)]


def family(name: str) -> str:
    """A name without what changes with the kernel: `Fully Connected (NC, PF32) GEMM #2` is `fully_connected`."""
    if name.startswith("("):
        return name
    return re.split(r" \(| #|\.", name)[0].strip("_").lower().replace(" ", "_")


@functools.lru_cache(maxsize=4096)
def category(name: str) -> str:
    if name in (DELEGATE_OVERHEAD, RUNTIME_OVERHEAD):
        return OVERHEAD
    return next((kind for kind, pattern in _CATEGORIES.items() if re.fullmatch(pattern, family(name))), "Other")


def tosa_category(name: str) -> str:
    """For an operator as vela names it, such as `DepthwiseConv2D`."""
    kinds = {"Convolution": "conv", "Data Movement": "memory|transpose", "Elementwise": "rescale|table|lut|cast"}
    return next((kind for kind, pattern in kinds.items() if re.search(pattern, name.lower())), None) or category(name)


def by_category(operators: Iterable[Operator]) -> dict[str, float]:
    """Largest first."""
    totals: dict[str, float] = defaultdict(int)
    for operator in operators:
        totals[operator.category] += operator.cost
    return dict(sorted(totals.items(), key=lambda item: -item[1]))


def _calls(events: Iterable[Event]) -> Iterator[tuple[Event, list[Event]]]:
    """An event is stored when it ends, so what a call holds comes just before it."""
    inner: list[Event] = []
    for event in events:
        if event.name in ("OPERATOR_CALL", "DELEGATE_CALL"):
            yield event, inner
            inner = []
        else:
            inner.append(event)
