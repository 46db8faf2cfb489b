"""Finds ExecuTorch in SwiftPM's `Package.resolved`, of version 1, 2 or 3."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from orchestrator.shipping.app_files import items, line_of, read_json, table
from orchestrator.shipping.published import SWIFT_BRANCH, Dependency

_REPOSITORY = re.compile(r"(github\.com[:/]pytorch)?/executorch(?:\.git)?/?$", re.IGNORECASE)


def of_resolved(path: Path) -> Iterator[Dependency]:
    """A release's branch has commits of its own, so a revision can show a match and never a mismatch."""
    document = read_json(path)
    for pin in map(table, [*items(document, "pins"), *items(table(document, "object"), "pins")]):
        address = str(pin.get("location") or pin.get("repositoryURL"))
        if not (repository := _REPOSITORY.search(address)):
            continue
        state = {key: value for key, value in table(pin, "state").items() if isinstance(value, str)}
        branch = state.get("branch", "")
        version = branch.removeprefix(SWIFT_BRANCH) if branch.startswith(SWIFT_BRANCH) else state.get("version")
        text = branch or version or f"revision {state.get('revision')}"
        yield Dependency(
            ecosystem="swift",
            text=text if repository[1] else f"{text} of a fork",
            at=line_of(path, r"/executorch(\.git)?\\?/?\""),
            instead=f"Depend on a branch {SWIFT_BRANCH}X.Y.Z of pytorch/executorch.",
            version=version if repository[1] else None,
            revision=state.get("revision"),
        )
