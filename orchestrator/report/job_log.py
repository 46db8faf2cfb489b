"""What a matrix adds to the log of a CI job."""

from __future__ import annotations

from collections.abc import Iterator

from orchestrator.report import folding, gate, logs, wording
from orchestrator.results import Results

_LOG_LINES = 200
_FOLDS = 50
_ANNOTATIONS = 10  # GitHub shows no more of one step's.


def lines(results: Results, service: folding.Service) -> Iterator[str]:
    """The log of each cause of failure in a fold, and on GitHub a mark for each regression."""
    for first, *_ in wording.causes(results.cells)[:_FOLDS]:
        if log := logs.tail(first, _LOG_LINES):
            yield from (service.start(f"The log of {first.id}"), folding.inert(log), service.end())
    if results.gate and isinstance(service, folding.GitHub):
        for each in results.gate.regressions[:_ANNOTATIONS]:
            yield service.error("Regression", gate.regression(each))
