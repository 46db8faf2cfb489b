"""`explain`: why each step would run, or ran. It needs no engine and no network."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from orchestrator import progress
from orchestrator.errors import InputError, Location
from orchestrator.evaluate.presence import present
from orchestrator.evaluate.project import Project, open_to_plan
from orchestrator.graph.cache import Readable, input_changes, nearest
from orchestrator.graph.node import KnownStep, Lookup
from orchestrator.pins.lockfile import NotLocked
from orchestrator.places import PathLike
from orchestrator.plan.graph import Plan
from orchestrator.plan.routes import MacNotAsked
from orchestrator.plan.selection import select
from orchestrator.results import Explanation
from orchestrator.store.records import Record
from orchestrator.targets.target import Setup


def explain(
    manifest: PathLike,
    *,
    only: Sequence[str] = (),
    revisions: Sequence[str] = (),
    locked: bool = False,
    offline: bool = False,
    cache: PathLike | None = None,
    presets: Sequence[PathLike] = (),
) -> tuple[Explanation, ...]:
    """For each step, how its inputs differ from the nearest earlier one's. A run waits on its export and runner."""
    selection = present(select(manifest, only, revisions, presets), "plan")
    with open_to_plan(selection, locked, offline, cache) as project:
        lookup = project.lookup()
        records = project.store.records()
        try:
            found = [step for setup in selection.setups.values() for step in _steps(project.plan, setup, lookup)]
            steps = {(step.job.step.key, step.job.tree): step for step in found}
        except NotLocked as missing:
            message = f"the lock or the store has no current {missing}, so the steps have no keys yet"
            raise InputError(message, "Run `orchestrator lock`.", Location(project.resolver.lock_path)) from None
        failures = project.store.failures()
        return tuple(_explanations(project, list(steps.values()), records, set(failures)))


def _steps(plan: Plan, setup: Setup, lookup: Lookup) -> list[KnownStep]:
    try:
        return lookup.steps(plan.cell(setup).nodes)
    except MacNotAsked:
        progress.notice(f"{setup.cell.id} is left out: its keys depend on a Mac that `explain` does not ask.")
        return []


def _explanations(
    project: Project, steps: list[KnownStep], records: list[Record], failed: set[str]
) -> Iterator[Explanation]:
    built = {record.key: record for record in records if record.kind == "image"}
    used = [project.resolver.catalogue.by_tag(step.job.step.image) for step in steps if step.job.step.image]
    # An image's parents matter only if it must be built.
    images = {image.key: image for recipe in used for image in ([recipe] if recipe.key in built else recipe.lineage())}
    for recipe in images.values():
        similar = [
            record for record in built.values() if record.label.rpartition(":")[0] == recipe.tag.rpartition(":")[0]
        ]
        yield _explanation(
            "image", recipe.name, recipe.key, recipe.declared, None, built.get(recipe.key), similar, None
        )
    for step in steps:
        job = step.job
        why = "It failed last time, and a failure is never reused." if job.step.key in failed else None
        why = why if job.reusable else "Wall time is taken afresh on each run."
        similar = records if job.reusable else []
        tree = Readable(project.store, job)
        yield _explanation(job.step.kind, job.label, job.step.key, job.step.declared, tree, step.record, similar, why)


def _explanation(
    kind: str,
    label: str,
    key: str,
    declared: dict[str, object],
    tree: Readable | None,
    own: Record | None,
    records: list[Record],
    why: str | None,
) -> Explanation:
    if own:  # It has run since. Say why it missed then.
        records = [
            record
            for record in records
            if record.created < own.created and (kind == "image" or record.label == own.label)
        ]
    earlier = nearest(records, own.label if own else label, declared, tree)
    changes = tuple(input_changes(earlier, declared, tree)) if earlier else ()
    if own:
        reason = "It is cached. It ran because these inputs changed:" if changes else "It is cached."
    elif not earlier:
        reason = why or "Nothing like it has run in this store."
    elif not changes:
        reason = why or "Its stored outputs were damaged or removed."
    else:
        reason = f"{why or ''} These inputs differ from those of {earlier.label}:".strip()
    return Explanation(
        kind=kind, label=label, key=own.key if own else key, cached=own is not None, reason=reason, changes=changes
    )
