"""`pins`: what a revision pins, reading git alone."""

from __future__ import annotations

import asyncio
from pathlib import Path

from orchestrator import places, progress
from orchestrator.errors import OrchestratorError, from_os_error
from orchestrator.graph.scheduler import drive
from orchestrator.manifest import revisions
from orchestrator.manifest.schema import revision_name
from orchestrator.pins.releases import upstream
from orchestrator.places import PathLike
from orchestrator.results import Pinned
from orchestrator.sources import pinned
from orchestrator.sources.history import History
from orchestrator.store.local import open_store


def pins(revision: str, *, source: PathLike | None = None, offline: bool = False) -> Pinned:
    """A pin that the revision does not have is left out. A release is read at its tag."""
    name = revision_name(revision)
    meant = revisions.parse(name, Path(), None)
    url = revisions.address(str(source), Path(), None) if source else upstream().url

    def read(history: History) -> Pinned:
        history.reach = "resolve"
        tree = history.tree_of(name, meant, url)
        found = {key: value for key in pinned.NAMES if (value := pinned.pin(tree, key))}
        try:
            if "xnnpack" in found and (download := pinned.kleidiai(tree.submodule(pinned.XNNPACK))):
                found["kleidiai"] = download.version
        except OrchestratorError as error:
            progress.notice(f"KleidiAI's pin is XNNPACK's, and is left out: {error.message}")
        snapshot = history.snapshot(meant.path) if isinstance(meant, revisions.Checkout) else None
        return Pinned(commit=tree.commit, pins=found, uncommitted=snapshot.uncommitted if snapshot else ())

    try:
        with open_store(places.home()) as store:
            return drive(lambda: asyncio.to_thread(read, History(store, offline)), threads=1)
    except OSError as error:
        raise from_os_error(error) from error
