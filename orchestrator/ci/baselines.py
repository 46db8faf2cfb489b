"""Where a baseline lies, and `--save-baseline`, which puts one there."""

from __future__ import annotations

import dataclasses
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator import files, places, progress
from orchestrator.analysis import regressions
from orchestrator.ci import results_file
from orchestrator.errors import InfrastructureError, InputError, Location
from orchestrator.evaluate import result_files
from orchestrator.places import PathLike
from orchestrator.results import Results
from orchestrator.results.gate import Scope
from orchestrator.store.address import CacheAddress
from orchestrator.store.local import open_store

# Any other field of a cell that holds text stays behind, so a new one is private until it is listed here.
_PUBLIC = frozenset(
    {
        *("id", "revision", "commit", "model", "export", "experiment", "status", "directory", "mode", "target"),
        *("pte", "weights", "runner", "torch", "device", "host", "npu", "check", "score", "cost", "footprint"),
        *("kernels", "operators", "modules", "delegation", "arenas", "stored", "on_cpu", "advice"),
    }
)
_PRIVATE_FIGURES = ("outputs",)

_IN_CACHE = "cache:"
_FOLDER = "baselines/"


def shareable(content: bytes) -> bytes:
    """From one results.json to another, which is enough for a gate and a bisect."""
    document = json.loads(content)
    cells = [_cell(cell) for cell in document["cells"]]
    return json.dumps(document | {"cells": cells, "gate": None, "project_branch": None}, indent=1).encode() + b"\n"


def _cell(cell: dict[str, Any]) -> dict[str, Any]:
    """A gate counts the cases, so each stays, without its name."""
    cases = [
        {name: None if _holds_text(value) else value for name, value in case.items()}
        | {"name": "", "method": case["method"]}
        for case in cell.get("cases", ())
    ]
    return {name: value for name, value in cell.items() if _is_public(name, value)} | {"cases": cases}


def _is_public(name: str, value: object) -> bool:
    return name in _PUBLIC or not (name in _PRIVATE_FIGURES or _holds_text(value))


def _holds_text(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_text, value.values()))
    if isinstance(value, list):
        return any(map(_holds_text, value))
    return isinstance(value, str)


@dataclass(frozen=True)
class BaselineLocation:
    """Where a baseline lies: in a file, or with a `cache` under a name there."""

    typed: str
    cache: CacheAddress | None

    @classmethod
    def named(cls, typed: PathLike, cache: CacheAddress | None) -> BaselineLocation:
        if not (name := os.fspath(typed)).strip():
            raise InputError("the baseline's name is empty", f"Give a results.json, its folder, or {_IN_CACHE}NAME.")
        if not name.startswith(_IN_CACHE):
            return cls(name, None)
        if cache is None:
            raise InputError(f"{name} is in the shared cache, and none is in use", "Pass --cache URL.")
        location = cls(name, cache)
        if not 0 < len(location._name) - len(_FOLDER) <= 180:
            raise InputError(f"{name[:60]} is too short or too long a name", f"Write one such as {_IN_CACHE}main.")
        return location

    @classmethod
    def to_fill(cls, typed: PathLike, cache: CacheAddress | None) -> BaselineLocation:
        """A file that holds anything but results is never replaced."""
        location = cls.named(typed, cache)
        if not location.cache:
            location._results()
        return location

    def check_apart_from(self, folder: Path) -> None:
        """A run replaces its own results.json whether it passes or not, so that file can keep nothing."""
        if not self.cache and self.path.resolve() in (folder.resolve(), (folder / result_files.RESULTS).resolve()):
            message = "every run replaces this file, so it cannot keep a baseline"
            raise InputError(message, "Give --save-baseline a file of its own.", Location(self.path))

    @property
    def path(self) -> Path:
        return Path(self.typed) if self.cache else results_file.file_of(self.typed)

    @property
    def _name(self) -> str:
        """Any branch may name one, so what a bucket or a folder could misread is spelt in hexadecimal."""
        typed = self.typed.removeprefix(_IN_CACHE)
        spelt = re.sub(r"^[^a-zA-Z0-9]|[^a-zA-Z0-9.-]", lambda found: f"_{ord(found[0]):x}_", typed)
        return _FOLDER + spelt

    def read(self) -> bytes | None:
        """None only if there is none. To take a cache that is down for an empty one would let a regression pass."""
        if not self.cache:
            return results_file.content(self.path) if self.path.exists() else None
        with open_store(places.home(), cache=self.cache) as store:
            assert store.remote
            content = store.remote.fetch(self._name)
            if content is None and (store.remote.is_kept(self._name) or store.remote.troubles):
                why = store.remote.troubles.get("reading", "it is damaged")
                raise InfrastructureError(
                    f"the baseline {self.typed} cannot be read: {why}",
                    "Fix the cache, or start afresh: run the whole manifest with --save-baseline and no --baseline.",
                )
            return content

    def _results(self) -> Results | None:
        if not (content := self.read()):
            return None
        try:
            return results_file.parse(content, self.path)
        except InputError as error:
            message = "this holds something other than results, and was left as it is"
            raise InputError(message, "Choose another --save-baseline.", Location(self.path)) from error

    def keep_if_good(self, results: Results, scope: Scope) -> None:
        """The cells that `scope` left out stay as the baseline has them."""
        if results.exit_status:
            progress.notice(f"The baseline {self.typed} stays as it was, since this run did not pass.")
            return
        # A whole run replaces what the cache holds unread, which is how a damaged baseline is repaired.
        is_partial = bool(scope.only or scope.declared)
        if (is_partial or not self.cache) and (earlier := self._results()):
            results = _updated(earlier, results, scope)
        content = f"{json.dumps(results.to_json(), indent=1)}\n".encode()
        if not self.cache:
            with files.replacing(self.path.resolve()) as partial:
                partial.write_bytes(content)
            return
        with open_store(places.home(), cache=self.cache) as store:
            assert store.remote
            if self.cache.read_only:
                progress.notice(f"The baseline {self.typed} was not saved, since the cache is read-only.")
            elif not store.remote.keep(self._name, shareable(content)):  # Without it, later gates would pass.
                why = next(iter(store.remote.troubles.values()), "the cache did not take it")
                remedy = f"Fix the cache, and run again. The results are in {results.directory}."
                raise InfrastructureError(f"the baseline {self.typed} was not saved: {why}", remedy)


def _updated(earlier: Results, results: Results, scope: Scope) -> Results:
    """`results`, with those cells of `earlier` that its selection left out and that none of its own replaces."""
    replaced = {cell.id for cell in results.cells}
    for cell in regressions.counterparts(results.cells, earlier.cells).values():
        if cell.revision not in scope.revisions:
            replaced.add(cell.id)
    kept = {cell.id: cell for cell in regressions.left_out(earlier.cells, scope) if cell.id not in replaced}
    pairs = [pair for pair in earlier.comparisons if pair.baseline in kept and pair.candidate in kept]
    return dataclasses.replace(
        results, cells=(*results.cells, *kept.values()), comparisons=(*results.comparisons, *pairs)
    )
