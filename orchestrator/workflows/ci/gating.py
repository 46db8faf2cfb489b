"""`--baseline`: finds the results to hold a run against, and the manifest's thresholds."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator import digests, files, places, progress
from orchestrator.analysis import regressions
from orchestrator.errors import InfrastructureError, InputError, Location
from orchestrator.manifest.reader import Manifest
from orchestrator.manifest.thresholds import fraction
from orchestrator.results import CellResult, Results
from orchestrator.results.gate import Gate, Thresholds
from orchestrator.store.address import Address
from orchestrator.store.local import open_store
from orchestrator.targets import TARGETS
from orchestrator.workflows import saving
from orchestrator.workflows.ci import recorded
from orchestrator.workflows.selection import PathLike

COPY = "gate-baseline.json"
_IN_CACHE, _FOLDER = "cache:", "baselines/"
_WALL_TIME = 0.1  # Two runs on one machine differ by more than counts do.
_ALLOW = "pass --allow-no-baseline."


@dataclass(frozen=True)
class Baseline:
    """`counterparts` are by the id of the cell that each stands for. There is no `content` if it was absent."""

    name: str
    content: bytes | None
    counterparts: Mapping[str, CellResult]

    def copy_to(self, folder: Path) -> None:
        """For `bisect --from`, and since the original may be the very file that this run replaces."""
        if self.content is not None:
            with files.replacing(folder / COPY) as partial:
                partial.write_bytes(self.content)

    def gate(self, cells: Sequence[CellResult], limits: Mapping[str, Thresholds]) -> Gate:
        is_absent = self.content is None
        checks = () if is_absent else tuple(regressions.checks(cells, self.counterparts, limits))
        return Gate(
            baseline=self.name,
            sha256=None if self.content is None else digests.of_bytes(self.content),
            passed=all(each.verdict != "regressed" for each in checks),
            checks=checks,
        )


@dataclass(frozen=True)
class Shelf:
    """Where a baseline lies: in a file, or with a `cache` under a name there."""

    typed: str
    cache: Address | None

    @classmethod
    def named(cls, typed: PathLike, cache: Address | None) -> Shelf:
        if not (name := os.fspath(typed)).strip():
            raise InputError("the baseline's name is empty", f"Give a results.json, its folder, or {_IN_CACHE}NAME.")
        if not name.startswith(_IN_CACHE):
            return cls(name, None)
        if cache is None:
            raise InputError(f"{name} is in the shared cache, and none is in use", "Pass --cache URL.")
        if not 0 < len((shelf := cls(name, cache))._name) - len(_FOLDER) <= 180:
            raise InputError(f"{name[:60]} is too short or too long a name", f"Write one such as {_IN_CACHE}main.")
        return shelf

    @classmethod
    def to_fill(cls, typed: PathLike, cache: Address | None) -> Shelf:
        """A file that holds anything but results is never replaced."""
        if not (shelf := cls.named(typed, cache)).cache and (content := shelf.read()):
            try:
                recorded.parse(content, shelf.path)
            except InputError as error:
                message = "this holds something other than results, and was left as it is"
                raise InputError(message, "Choose another --save-baseline.", Location(shelf.path)) from error
        return shelf

    @property
    def path(self) -> Path:
        return Path(self.typed) if self.cache else recorded.file_of(self.typed)

    @property
    def _name(self) -> str:
        """Any branch may name one, so what a bucket or a folder could misread is spelt in hexadecimal."""
        typed = self.typed.removeprefix(_IN_CACHE)
        spelt = re.sub(r"^[^a-zA-Z0-9]|[^a-zA-Z0-9.-]", lambda found: f"_{ord(found[0]):x}_", typed)
        return _FOLDER + spelt

    def read(self) -> bytes | None:
        """None only if there is none. To take a cache that is down for an empty one would let a regression pass."""
        if not self.cache:
            return recorded.content(self.path) if self.path.exists() else None
        with open_store(places.home(), cache=self.cache) as store:
            assert store.remote
            content = store.remote.fetch(self._name)
            if content is None and (store.remote.is_kept(self._name) or store.remote.troubles):
                why = store.remote.troubles.get("reading", "it is damaged")
                raise InfrastructureError(
                    f"the baseline {self.typed} cannot be read: {why}",
                    "Mend the cache, or run with --save-baseline and no --baseline to start afresh.",
                )
            return content

    def keep_if_good(self, results: Results) -> None:
        if results.exit_status:
            progress.notice(f"The baseline {self.typed} stays as it was, since this run did not pass.")
            return
        content = Path(results.directory, saving.RESULTS).read_bytes()
        if not self.cache:
            with files.replacing(self.path) as partial:
                partial.write_bytes(content)
            return
        with open_store(places.home(), cache=self.cache) as store:
            assert store.remote
            if self.cache.read_only:
                progress.notice(f"The baseline {self.typed} was not saved, since the cache is read-only.")
            elif not store.remote.keep(self._name, content):  # Later gates would pass for want of it.
                why = next(iter(store.remote.troubles.values()), "the cache did not take it")
                remedy = f"Mend the cache, and run again. The results are in {results.directory}."
                raise InfrastructureError(f"the baseline {self.typed} was not saved: {why}", remedy)


def baseline(
    typed: PathLike, cells: Collection[regressions.Named], cache: Address | None, may_be_absent: bool = False
) -> Baseline:
    """`cells` are those of the whole matrix. A gate that could not fail is refused, unless that is allowed."""
    shelf = Shelf.named(typed, cache)
    name, path = shelf.typed, shelf.path
    if (content := shelf.read()) is None:
        if not may_be_absent:
            raise InputError("there is no such baseline", f"Check the name. For a first run, {_ALLOW}", Location(path))
        progress.notice(f"There is no baseline {name} yet, so nothing is gated.")
        return Baseline(name, None, {})
    found = regressions.counterparts(cells, recorded.parse(content, path).cells)
    if not (may_be_absent or any(each.status in ("passed", "failed") for each in found.values())):
        raise InputError(
            "the baseline has a result for none of these cells",
            f"Give results of the same manifest, at the same revisions or at one other. To go on, {_ALLOW}",
            Location(path),
        )
    return Baseline(name, content, found)


def thresholds(manifest: Manifest) -> dict[str, Thresholds]:
    """By experiment: its own, over the manifest's, over the defaults."""
    found = {}
    for name, experiment in manifest.spec.experiments.items():
        typed = manifest.spec.gate.model_dump(exclude_none=True) | experiment.gate.model_dump(exclude_none=True)
        values = {key: fraction(each) if isinstance(each, str) else each for key, each in typed.items()}
        if (target := TARGETS.get(experiment.target.kind)) and target.unit == "ms":
            values.setdefault("cost", _WALL_TIME)
        found[name] = Thresholds(**values)  # type: ignore[arg-type]
    return found
