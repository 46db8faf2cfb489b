"""What an unfinished bisect has learned that the store does not keep: failures, timings and a command's verdicts.

Each entry is filed under all that it depends on, so one that has gone stale is simply not found.
"""

from __future__ import annotations

import asyncio
import dataclasses
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator import __version__, digests, files
from orchestrator.bisection.questions import Reading
from orchestrator.errors import InfrastructureError
from orchestrator.graph.cache import Readable
from orchestrator.graph.scheduler import Scheduler, StepExecutor
from orchestrator.graph.slots import Slots
from orchestrator.graph.step import FailureKind, Job, StepFailure
from orchestrator.results import StepResult
from orchestrator.store.blobs import Blob
from orchestrator.store.local import Store
from orchestrator.store.records import Record, key_of


class Checkpoint:
    """`trail` lists the revisions in the order of their tests. A file that is damaged counts as empty."""

    def __init__(self, folder: Path, question: object) -> None:
        self._path = folder / f".unfinished-{digests.of_json([__version__, question])[:16]}.json"
        self._pages: dict[str, Any] = {"trail": [], "readings": {}, "failures": {}}
        self.is_resumed = False
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            document = json.loads(self._path.read_bytes())
            if document["checksum"] == digests.of_json(document["pages"]):
                self._pages = document["pages"]
                self.is_resumed = True

    @property
    def trail(self) -> list[str]:
        return list(self._pages["trail"])

    def visit(self, member: str) -> None:
        self._pages["trail"] = list(dict.fromkeys([*self.trail, member]))
        self._save()

    def reading(self, key: str) -> Reading | None:
        found = self._pages["readings"].get(key)
        return dataclasses.replace(Reading(**found), is_cached=True) if found else None

    def add_reading(self, key: str, reading: Reading) -> None:
        self._pages["readings"][key] = dataclasses.asdict(reading)
        self._save()

    def failure(self, job: Job, store: Store) -> StepFailure | None:
        """That of a step which read just what this one would. So a run of broken commits costs one build."""
        readable = Readable(store, job)
        for entry in self._pages["failures"].get(key_of(job.step.declared), ()):
            if readable.still(entry["reads"]) and store.blobs.intact(entry["log"]["sha256"]):
                return StepFailure(
                    entry["message"],
                    entry["remedy"],
                    job.step.kind,
                    Blob(sha256=entry["log"]["sha256"], size=entry["log"]["size"]),
                    FailureKind(entry.get("kind", "error")),
                    entry["reads"],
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


class CheckpointScheduler(Scheduler):
    """It remembers failures, and adds the record of each step that reads a commit to `records`."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        records: dict[str, Record],
        store: Store,
        executor: StepExecutor,
        slots: Slots,
        journal: list[StepResult],
    ) -> None:
        super().__init__(store, executor, slots, journal)
        self._checkpoint = checkpoint
        self._records = records

    async def resolve(self, job: Job) -> Record:
        if not job.reusable:
            return await super().resolve(job)
        if known := await asyncio.to_thread(self._checkpoint.failure, job, self._store):
            raise known
        try:
            record = await super().resolve(job)
        except StepFailure as failure:
            lacked_memory = failure.kind == FailureKind.OUT_OF_MEMORY
            if failure.kind == FailureKind.KILLED or (lacked_memory and job.compiles):
                # It may be another program's doing.
                raise InfrastructureError(failure.message, failure.remedy) from failure
            self._checkpoint.add_failure(job, failure)
            raise
        if job.step.sources:
            self._records[record.key] = record
        return record
