"""`plan`: the cells, and which of them are cached. It needs no engine and no network."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from orchestrator.evaluate.downloads import Downloads
from orchestrator.evaluate.presence import present
from orchestrator.evaluate.project import open_to_plan
from orchestrator.pins.lockfile import NotLocked
from orchestrator.places import PathLike
from orchestrator.plan.selection import select
from orchestrator.results import PlannedCell


def plan(
    manifest: PathLike,
    *,
    only: Sequence[str] = (),
    revisions: Sequence[str] = (),
    locked: bool = False,
    offline: bool = False,
    cache: PathLike | None = None,
    presets: Sequence[PathLike] = (),
) -> tuple[PlannedCell, ...]:
    """The cells. One is `cached` if running it would execute nothing, which a timed cell never is.

    A file that several cells need is in the `download` of the first.
    """
    selection = present(select(manifest, only, revisions, presets), "plan")
    with open_to_plan(selection, locked, offline, cache) as project:
        lookup = project.lookup()
        downloads = Downloads(project.store, project.resolver.catalogue, lookup)
        planned = []
        for cell in selection.cells:
            cached = False
            sizes: list[int] | None = []
            try:
                if setup := selection.setups.get(cell):
                    nodes = project.plan.cell(setup).nodes
                    cached = lookup.is_cached(nodes)
                    sizes = [] if cached else [package.size for package in downloads.further(nodes)]
            except NotLocked:
                sizes = None
            planned.append(
                PlannedCell(
                    **dataclasses.asdict(cell),
                    id=cell.id,
                    commit=project.commit_if_known(cell),
                    cached=cached,
                    skipped=selection.skipped.get(cell),
                    download=None if sizes is None else sum(sizes),
                    unsized_downloads=(sizes or []).count(0),
                )
            )
    return tuple(planned)
