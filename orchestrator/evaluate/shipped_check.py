"""Decides whether a shipped model still gives the outputs that it was shipped with."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator.analysis import vectors
from orchestrator.formats.shipment import Shipment, Test
from orchestrator.results import CellResult
from orchestrator.results.exports import CheckedCase
from orchestrator.steps.export import Case
from orchestrator.store.blobs import Blob, Blobs

_NOTE = "Its outputs are compared with those that it was shipped with, and not with an eager model's."
_REMEDY = (
    "This runner does not run the model as its own did. Keep to that revision, or ship the model again at this one."
)


def checked(
    so_far: CellResult,
    shipped: Shipment,
    folder: Path,
    cases: Sequence[Case],
    written: Sequence[Mapping[int, Blob]],
    blobs: Blobs,
) -> CellResult:
    """`cases` and `written` are in the order of the shipment's tests."""
    weaknesses = [*shipped.weaknesses]
    results = []
    for test, case, outputs in zip(shipped.tests, cases, written, strict=True):
        if so_far.runner and so_far.runner.route == "source":
            kept = [own for own in test.outputs if own.index in outputs or case.method.outputs[own.index].dtype]
            if len(kept) < len(test.outputs):
                weaknesses.append("Some outputs are unchecked: the stock runner writes only tensors.")
            test = test.model_copy(update={"outputs": kept})
        results.append(_one(test, case, outputs, folder, blobs))
    errors = [case.max_error for case in results if case.max_error is not None]
    result = dataclasses.replace(
        so_far.with_notes(_NOTE, *weaknesses),
        max_error=max(errors) if len(errors) == len(results) else None,
        cases=tuple(results),
        check="weak" if weaknesses else "full",
        weaknesses=tuple(dict.fromkeys(weaknesses)),
    )
    if wrong := next((case for case in results if case.fault), None):
        reason = f"in {wrong.method} at {wrong.name}, {wrong.fault}"
        return dataclasses.replace(result, status="failed", reason=reason, remedy=_REMEDY)
    return result


def _one(test: Test, case: Case, written: Mapping[int, Blob], folder: Path, blobs: Blobs) -> CheckedCase:
    errors = []
    faults = []
    for output in test.outputs:
        actual = blobs.path(written[output.index].sha256).read_bytes() if output.index in written else b""
        expected = (folder / output.file).read_bytes()
        error, fault = vectors.compare(actual, expected, output, case.method.outputs[output.index])
        errors.append(error)
        if fault:
            faults.append(f"output {output.index} {fault}")
    return CheckedCase(
        name=case.name,
        method=test.method,
        is_sample=False,
        max_error=None if None in errors else max(filter(None, errors), default=0.0),
        fault=next(iter(faults), None),
    )
