"""`diff`: what changed between two runs, and what that did."""

from __future__ import annotations

import os

from orchestrator.ci import results_file
from orchestrator.ci.baselines import BaselineLocation
from orchestrator.errors import InputError, Location
from orchestrator.history import differences, reading
from orchestrator.places import PathLike
from orchestrator.results import Results
from orchestrator.results.history import Diff
from orchestrator.store import address
from orchestrator.store.address import CacheAddress


def diff(before: PathLike, after: PathLike, *, cache: PathLike | None = None) -> Diff:
    """Each run is an id from `history`, the start of one, a results.json, its folder, or `cache:NAME`."""
    shared = address.parse(cache, read_only=True)
    return differences.between(_results(before, shared), _results(after, shared))


def _results(typed: PathLike, cache: CacheAddress | None) -> Results:
    name = os.fspath(typed)
    if not name.strip():
        raise InputError("a run's name is empty", "Give an id from `orchestrator history`, or a results.json.")
    if reading.is_id(name) and not os.path.lexists(name):
        return reading.results_of(name)
    location = BaselineLocation.named(name, cache)
    if (content := location.read()) is None:
        remedy = "Give an id from `orchestrator history`, a results.json, or its folder."
        raise InputError("there is no such run", remedy, Location(location.path))
    return reading.with_private_inputs(results_file.parse(content, location.path))
