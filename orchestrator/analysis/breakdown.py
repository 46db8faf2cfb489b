"""Gives a cell its attributed rows, its modules and its hints, for `matrix` and `analyze` alike."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TypeVar

from orchestrator.analysis import attribution, hints, modules
from orchestrator.analysis.attribution import Record
from orchestrator.formats.instructions import Method
from orchestrator.results import CellResult

Cell = TypeVar("Cell", bound=CellResult)


class Mismatch(Exception):
    """The trace, the .pte and the ETRecord are not of one program. The text says which does not fit."""


def main(methods: Sequence[Method]) -> Method:
    """The one that a cell times."""
    return next((method for method in methods if method.name == "forward"), methods[0])


def broken_down(
    cell: Cell, numbers: Sequence[int | None], methods: Sequence[Method], records: Mapping[str, Record] | None
) -> Cell:
    """`numbers` are the instructions of the cell's rows, and `methods` those of its .pte that may have run.

    Without an ETRecord's `records`, the rows get only their multiply-adds and bytes.
    """
    assert cell.cost
    total = cell.cost.median
    fitting = [method for method in methods if attribution.ran(method, cell.operators, numbers)]
    if not fitting:
        raise Mismatch("the .pte is of another program than the trace")
    if len(fitting) > 1:
        raise Mismatch(f"the trace may be of any of the methods {', '.join(method.name for method in fitting)}")
    (method,) = fitting
    record = (records or {}).get(method.name, {})
    if records is not None and not attribution.describes(record, method):
        raise Mismatch("the ETRecord is of another program than the .pte")
    rows = attribution.attribute(method, record, cell.operators, numbers)
    operators = tuple(row.operator for row in rows)
    if any(row.is_unmatched for row in rows):
        cell = cell.with_notes("Some rows inside XNNPACK do not fit the .pte's graph, so they have no module or line.")
    return dataclasses.replace(
        cell, operators=operators, modules=modules.by_module(operators), hints=hints.hints(rows, total)
    )
