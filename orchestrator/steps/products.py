"""Reads what a step left in the store."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from orchestrator.errors import Failure
from orchestrator.store.blobs import Blob, Blobs
from orchestrator.store.records import Record


def result(record: Record, blobs: Blobs) -> dict[str, Any]:
    parsed: dict[str, Any] = json.loads(blobs.path(record.outputs["result.json"].sha256).read_bytes())
    return parsed


def numbered(outputs: Mapping[str, Blob], pattern: str) -> dict[int, Blob]:
    """The outputs whose names match `pattern`, by the number in the place of its `#`."""
    matcher = re.compile(re.escape(pattern).replace(r"\#", r"(\d+)"))
    return {int(found[1]): blob for name, blob in outputs.items() if (found := matcher.fullmatch(name))}


def check_commit(record: Record, blobs: Blobs, locked: str) -> None:
    """A step that uses a wheel reports the wheel's own commit, so a lock cannot mislabel a pair."""
    if (found := result(record, blobs).get("commit") or locked) != locked:
        raise Failure(
            f"the {record.kind} comes from commit {found}, but the lock says {locked}",
            "Fix the lock with `orchestrator lock --update`.",
        )
