"""What an unfinished bisect has learned that the store does not keep: failures, timings and a command's verdicts.

Each entry is filed under all that it depends on, so one that has gone stale is simply not found.
"""

from __future__ import annotations

import dataclasses
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator import __version__, digests, files
from orchestrator.bisection.questions import Reading
from orchestrator.graph.cache import Readable
from orchestrator.graph.step import FailureKind, Job, StepFailure
from orchestrator.store.blobs import Blob
from orchestrator.store.local import Store
from orchestrator.store.records import key_of


class Checkpoint:
    """`trail` lists the revisions in the order of their tests. A file that is damaged counts as empty."""

    def __init__(self, folder: Path, question: object) -> None:
        self._path = folder / f".unfinished-{digests.of_json([__version__, question])[:16]}.json"
        self._pages: dict[str, Any] = {"trail": [], "readings": {}, "failures": {}}
        self.is_resumed = False
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            document = json.loads(self._path.read_bytes())
            if document["checksum"] == digests.of_json(document["pages"]):
                self._pages, self.is_resumed = document["pages"], True

    @property
    def trail(self) -> list[str]:
        return list(self._pages["trail"])

    def visit(self, member: str) -> None:
        self._pages["trail"] = list(dict.fromkeys([*self.trail, member]))
        self._save()

    def reading(self, key: str) -> Reading | None:
        found = self._pages["readings"].get(key)
        return Reading(**found | {"is_cached": True}) if found else None

    def add_reading(self, key: str, reading: Reading) -> None:
        self._pages["readings"][key] = dataclasses.asdict(reading)
        self._save()

    def failure(self, job: Job, store: Store) -> StepFailure | None:
        """That of a step which read just what this one would. So a run of broken commits costs one build."""
        readable = Readable(store, job)
        for each in self._pages["failures"].get(key_of(job.step.declared), ()):
            if readable.still(each["reads"]) and store.blobs.intact(each["log"]["sha256"]):
                return StepFailure(
                    each["message"],
                    each["remedy"],
                    job.step.kind,
                    Blob(**each["log"]),
                    FailureKind(each.get("kind", "error")),
                    each["reads"],
                )
        return None

    def add_failure(self, job: Job, failure: StepFailure) -> None:
        if failure.reads is not None:
            entry = {"message": failure.message, "remedy": failure.remedy, "log": dataclasses.asdict(failure.log)}
            self._pages["failures"].setdefault(key_of(job.step.declared), []).append(
                entry | {"kind": failure.kind, "reads": failure.reads}
            )
            self._save()

    def discard(self) -> None:
        """The next bisect takes its timings afresh, and tries again what failed."""
        self._path.unlink(missing_ok=True)

    def _save(self) -> None:
        files.write_text(self._path, json.dumps({"checksum": digests.of_json(self._pages), "pages": self._pages}))
