"""What a step is likely to take, by what the last one of its name took. It orders work, and changes no result."""

from __future__ import annotations

import json
from collections import Counter
from contextlib import suppress
from pathlib import Path

from orchestrator import digests, files
from orchestrator.graph.slots import Demand
from orchestrator.graph.step import Job
from orchestrator.store.local import Store

_SDK_BUILD, _SOURCE_BUILD, _EXPORT, _OTHER = 5.0, 1000.0, 20.0, 3.0
_BYTES_A_SECOND = 2e6  # Of a .pte that is run. Larger models take longer, and only the order matters.


class Forecast:
    def __init__(self, store: Store) -> None:
        self._folder, self._blobs = store.folder / "hints", store.blobs
        self._exports_of: Counter[str] = Counter()

    def demand(self, job: Job) -> Demand:
        kind, name = job.step.kind, _name(job)
        seconds, memory = self._recall(kind, name)
        if kind == "runner":  # Every model's runs wait for it, so its path is the longest of theirs.
            return Demand((seconds or (_SOURCE_BUILD if job.compiles else _SDK_BUILD)) + _EXPORT, memory)
        if kind != "export":
            return Demand(seconds or _OTHER + self._model_size(job) / _BYTES_A_SECOND, memory)
        # Models differ more than one model's exports do, so the slowest is met soonest if each has a turn.
        self._exports_of[model := name.partition("/")[0]] += 1
        guess = _EXPORT * (1 + 1 / self._exports_of[model])
        return Demand((seconds or guess) + (self._recall("run", name)[0] or _OTHER), memory)

    def learn(self, job: Job, seconds: float, memory: int) -> None:
        files.write_text(self._path(job.step.kind, _name(job)), json.dumps([seconds, memory]))

    def _model_size(self, job: Job) -> int:
        with suppress(KeyError, OSError):
            return self._blobs.location(job.step.inputs["model.pte"]).stat().st_size
        return 0

    def _recall(self, kind: str, name: str) -> tuple[float, int]:
        with suppress(OSError, ValueError, TypeError, OverflowError):
            seconds, memory = json.loads(self._path(kind, name).read_bytes())
            return float(seconds), int(memory)
        return 0, 0

    def _path(self, kind: str, name: str) -> Path:
        return self._folder / digests.of_json([kind, name])


def _name(job: Job) -> str:
    """Without the revision. A run goes by its model and export, so that the export can look it up."""
    parts = job.label.split("/")
    return "/".join({"export": parts[-2:], "run": parts[-4:-2]}.get(job.step.kind, parts[-1:]))
