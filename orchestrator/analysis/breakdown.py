"""Works out a cell's attributed rows, its modules and its hints, for `matrix` and `analyze` alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from orchestrator.analysis import attribution, hints, modules
from orchestrator.analysis.attribution import Record
from orchestrator.costs import Breakdown, Operator
from orchestrator.formats.instructions import Method

_UNMATCHED = "Some rows inside XNNPACK do not fit the .pte's graph, so they have no module or line."


class Mismatch(Exception):
    """The trace, the .pte and the ETRecord are not of one program. The text says which does not fit."""


def main(methods: Sequence[Method]) -> Method:
    """The one that a cell times."""
    return next((method for method in methods if method.name == "forward"), methods[0])


def of(
    operators: Sequence[Operator],
    total: float,
    numbers: Sequence[int | None],
    methods: Sequence[Method],
    records: Mapping[str, Record] | None,
) -> Breakdown:
    """`total` is the cell's cost, `numbers` its rows' instructions, and `methods` those that may have run.

    Without an ETRecord's `records`, the rows get only their multiply-adds and bytes.
    """
    fitting = [method for method in methods if attribution.ran(method, operators, numbers)]
    if not fitting:
        raise Mismatch("the .pte is of another program than the trace")
    if len(fitting) > 1:
        raise Mismatch(f"the trace may be of any of the methods {', '.join(method.name for method in fitting)}")
    (method,) = fitting
    record = (records or {}).get(method.name, {})
    if records is not None and not attribution.describes(record, method):
        raise Mismatch("the ETRecord is of another program than the .pte")
    rows = attribution.attribute(method, record, operators, numbers)
    attributed = tuple(row.operator for row in rows)
    notes = (_UNMATCHED,) if any(row.is_unmatched for row in rows) else ()
    return Breakdown(
        operators=attributed, modules=modules.by_module(attributed), hints=hints.hints(rows, total), notes=notes
    )
