"""A commit's files as its server would pack them, to check an archive against."""

from __future__ import annotations

from orchestrator.manifest.revisions import Ref
from orchestrator.pins.generated import Origin
from orchestrator.sources import refs
from orchestrator.sources.mirror import Mirror


def of_origin(mirror: Mirror, origin: Origin) -> tuple[str, bytes]:
    """The commit, which git has verified by its hash, and a zip of it."""
    commit = refs.resolve(mirror, origin.repository, Ref(origin.ref))
    return commit, mirror.git("archive", "--format=zip", "-0", "--prefix=source/", f"refs/whole/{commit}")
