"""`lock`: pins all that the cells need."""

from __future__ import annotations

from collections.abc import Sequence

from orchestrator.errors import InputError, suggest
from orchestrator.evaluate.presence import present
from orchestrator.evaluate.project import open_project
from orchestrator.imaging.contents import MACHINES, Architecture
from orchestrator.pins import lockfile
from orchestrator.places import PathLike
from orchestrator.plan.selection import select
from orchestrator.results import Locked
from orchestrator.store import address


def lock(
    manifest: PathLike,
    *,
    only: Sequence[str] = (),
    revisions: Sequence[str] = (),
    update: bool = False,
    update_revisions: bool = False,
    locked: bool = False,
    offline: bool = False,
    cache: PathLike | None = None,
    cache_read_only: bool = False,
    presets: Sequence[PathLike] = (),
    architecture: Architecture | None = None,
) -> Locked:
    """Adds what the lock lacks. With `update`, resolves afresh all that the selected cells use, branches included.

    `architecture` is that of the host that is to use the lock, by default this one's.
    """
    if architecture and architecture not in MACHINES:
        raise InputError(f"unknown architecture '{architecture}'", suggest(architecture, MACHINES))
    if locked and update_revisions:
        raise InputError("--update-revisions changes the lock, which --locked forbids", "Leave out one of them.")
    selection = present(select(manifest, only, revisions, presets, architecture), "build")
    with open_project(selection, locked, offline, address.parse(cache, cache_read_only, offline)) as project:
        before = lockfile.read(project.resolver.lock_path)
        project.skip_unready()
        project.resolver.fill_lock(project.requirements, update=update or update_revisions, packages=update)
        project.with_lock(lambda: project.resolver.share_downloads(project.requirements()))
        sections = [requirement.name for requirement in lockfile.with_bases(project.requirements())]
        return Locked(
            path=str(project.resolver.lock_path.resolve()),
            changed=project.resolver.lock.differs_from(before),
            commits=dict(project.resolver.lock.commits),
            sections={name: len(project.resolver.lock.sections[name].packages) for name in sections},
        )
