"""`shell`: a failed step's container again, with its inputs and its seal."""

from __future__ import annotations

import dataclasses
import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from orchestrator import places, progress
from orchestrator.engine import containers, images
from orchestrator.engine.connection import connect
from orchestrator.errors import InputError
from orchestrator.evaluate.project import open_project
from orchestrator.executors import sealed
from orchestrator.graph.model_folder import ModelFolder
from orchestrator.graph.step import Job, Step
from orchestrator.pins.lockfile import NotLocked
from orchestrator.plan.selection import select
from orchestrator.store.local import open_store

_RUN_AGAIN = "Run `orchestrator matrix` again: a step that fails prints its key."


def shell(wanted: str | None, script: str | None, only: Sequence[str], revisions: Sequence[str]) -> int:
    """Returns the shell's exit status. Nothing done in the container reaches the store."""
    if (only or revisions) and not (wanted and Path(wanted).is_file()):
        raise InputError("--only and --revision choose among a manifest's cells", "Name the manifest.")
    prefixes = _keys(wanted, only, revisions) if wanted and Path(wanted).is_file() else (wanted or "",)
    with open_store(places.home()) as store:
        failure = next((failed for key, failed in store.failures().items() if key.startswith(prefixes)), None)
        if failure is None:
            raise InputError(f"no failed step matches '{wanted}'" if wanted else "no step has failed", _RUN_AGAIN)
        step, tree = Step(**failure["step"]), failure["tree"]
        if tree and not Path(tree["root"]).is_dir():
            raise InputError(f"the model's folder {tree['root']} is gone", _RUN_AGAIN)
        tree = tree and ModelFolder(Path(tree["root"]), tree["visible"] and tuple(tree["visible"]))
        job = Job(
            step=step,
            label=failure["label"],
            commit=failure["commit"],
            timeout=0,
            tree=tree,
            compiles=bool(step.writable),
        )
        with connect(places.home()) as engine, sealed.staged(job, store) as seal:
            if not images.exists(engine, step.image):
                raise InputError(f"the engine no longer has {step.image}", _RUN_AGAIN)
            progress.notice(f"This is {step.kind} {job.label}. Its command was: {shlex.join(step.command)}")
            command = ["bash", "-c", script] if script else ["bash"]
            environment = {**seal.environment, "TERM": os.environ.get("TERM", "dumb")}
            return containers.interact(engine, dataclasses.replace(seal, command=command, environment=environment))


def _keys(manifest: str, only: Sequence[str], revisions: Sequence[str]) -> tuple[str, ...]:
    selection = select(manifest, only, revisions)
    keys: list[str] = []
    with open_project(selection, offline=True) as project:
        lookup = project.lookup()
        for setup in selection.setups.values():
            with suppress(NotLocked):
                keys += [step.job.step.key for step in lookup.steps(project.plan.cell(setup).nodes)]
    return tuple(keys)
