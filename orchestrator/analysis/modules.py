"""Operator rows grouped by module, by line and by operator, with repeated layers folded."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from orchestrator.analysis import operators
from orchestrator.costs import Module, Operator
from orchestrator.formats.etrecord import TOP as TOP

OVERHEAD = "(overhead)"
UNKNOWN = "(unknown)"


def module_of(row: Operator) -> str:
    """The module whose own cost the row is. An uncertain row belongs to the one that holds all that it may be."""
    if row.category == operators.OVERHEAD:
        return OVERHEAD
    return row.module or common_parent(origin.module for origin in row.origins) or UNKNOWN


def common_parent(names: Iterable[str | None]) -> str | None:
    """The innermost module that is or holds each of them. None if only the whole model does."""
    paths = [name.split(".") if name else [] for name in names]
    shared = itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))
    return ".".join(parts[0] for parts in shared) or None


def lineage(name: str) -> list[str]:
    """`a.b.c` gives `a`, `a.b` and `a.b.c`."""
    return list(itertools.accumulate(name.split("."), lambda parent, part: f"{parent}.{part}"))


def by_module(rows: Sequence[Operator]) -> tuple[Module, ...]:
    """A parent comes before its children, and siblings in the order in which they first ran.

    It is empty if no row has a module.
    """
    if all(module_of(row) in (OVERHEAD, UNKNOWN) for row in rows):
        return ()
    return _as_tree((name, row.cost) for row in rows for name in lineage(module_of(row)))


def by_line(rows: Iterable[Operator]) -> dict[str, float]:
    """Largest first. Rows with no line are left out."""
    return _totals(rows, lambda row: row.source)


def by_op(rows: Iterable[Operator]) -> dict[str, float]:
    """By the operator that the model wrote, largest first. Rows with none are left out."""
    return _totals(rows, lambda row: row.op)


def fold(names: Iterable[str]) -> dict[str, str]:
    """For each module and its parents, the name with `*` for the number of a repeated layer: `layer.*.attention`.

    A numbered module is repeated if a numbered sibling has a child of the same name. So the steps of a plain
    `Sequential` stay apart. To fold two cells alike, give the names of both.
    """
    paths = dict.fromkeys(tuple(parent.split(".")) for name in names for parent in lineage(name))
    children = [path for path in paths if len(path) > 1 and path[-2].isdecimal()]
    uses = Counter((*path[:-2], path[-1]) for path in children)
    repeated = {path[:-1] for path in children if uses[(*path[:-2], path[-1])] > 1}
    return {
        ".".join(path): ".".join("*" if path[:depth] in repeated else part for depth, part in enumerate(path, 1))
        for path in paths
    }


def _as_tree(costs: Iterable[tuple[str, float]]) -> tuple[Module, ...]:
    totals: dict[str, float] = defaultdict(int)
    for name, cost in costs:
        totals[name] += cost
    position = {name: index for index, name in enumerate(totals)}
    ordered = sorted(totals, key=lambda name: [position.get(parent, 0) for parent in lineage(name)])
    return tuple(Module(name=name, cost=totals[name]) for name in ordered)


def _totals(rows: Iterable[Operator], key: Callable[[Operator], str | None]) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(int)
    for row in rows:
        if name := key(row):
            totals[name] += row.cost
    return dict(sorted(totals.items(), key=lambda item: -item[1]))
