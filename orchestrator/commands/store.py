"""`store ls`, `store check` and `store gc`."""

from __future__ import annotations

import dataclasses
import time
from dataclasses import dataclass
from datetime import UTC, datetime

from orchestrator import places, progress
from orchestrator.engine.on_demand import OnDemand
from orchestrator.errors import InfrastructureError
from orchestrator.sources import trimming
from orchestrator.sources.git import Mirror
from orchestrator.store import local, runs
from orchestrator.store.local import open_store


@dataclass(frozen=True, kw_only=True)
class StoredStep:
    kind: str
    key: str
    label: str
    commits: list[str]
    size: int
    used: str
    outputs: dict[str, str]


def listing() -> list[StoredStep]:
    with open_store(places.home()) as store:
        commits = store.commits_by_key()
        entries = [
            StoredStep(
                kind=record.kind,
                key=record.key,
                label=record.label,
                commits=commits.get(record.key, []),
                size=sum(blob.size for blob in record.outputs.values()),
                used=datetime.fromtimestamp(store.record_file(record).stat().st_mtime, UTC).isoformat(
                    timespec="seconds"
                ),
                outputs={name: blob.sha256 for name, blob in record.outputs.items()},
            )
            for record in store.records()
        ]
    return sorted(entries, key=lambda entry: (entry.commits, entry.kind, entry.label))


def check(repair: bool) -> list[local.Problem]:
    with open_store(places.home(), alone=repair) as store:
        problems = local.find_problems(store) + runs.find_problems(store)
        if repair:
            local.remove_paths(store, [problem.path for problem in problems])
    return problems


def collect(unused_days: float, dry_run: bool) -> local.Garbage:
    """Waits for running commands to end, so that nothing in use is collected. The history stays."""
    with open_store(places.home(), alone=True) as store:
        garbage = local.find_garbage(store, unused_days * 86400)
        if not dry_run:
            _remove_images([record.label for record in garbage.records if record.kind == "image"])
            local.remove_paths(store, garbage.paths)
        trimmed = trimming.trim(Mirror(store), time.time() - unused_days * 86400, dry_run)
    return dataclasses.replace(garbage, size=garbage.size + trimmed)


def _remove_images(tags: list[str]) -> None:
    from orchestrator.engine import images

    with OnDemand(places.home()) as engine:
        for tag in tags:
            try:
                images.remove(engine(), tag)
            except InfrastructureError as error:
                progress.notice(f"The image {tag} stays: {error.message}")
