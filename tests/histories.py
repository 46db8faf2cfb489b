"""Projects whose `matrix` needs no container, and histories that are written out, not run."""

import dataclasses
import runpy
import shutil
from datetime import UTC, datetime, timedelta

from orchestrator.history import entries, identity
from orchestrator.results import Artifact, Operator, Results
from orchestrator.store import runs
from orchestrator.store.local import open_store
from tests.sample_results import costed
from tests.stand_in import FILES, commit
from tests.support import REPO

pte = runpy.run_path(str(FILES / "executorch/exir/_serialize/toy.py"))["pte"]

MANIFEST = "revisions: v1.5.1\nmodels: {net: net.pte}\nexperiments: {size: {target: export}}\n"
START = datetime(2026, 1, 1, tzinfo=UTC)


def folder_project(folder, payload=""):
    """A ready .pte, which is only measured."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "m.yaml").write_text(MANIFEST)
    (folder / "net.pte").write_bytes(pte(payload))
    shutil.copy(REPO / "manifests/sme2.lock", folder / "m.lock")
    return folder / "m.yaml"


def git_project(folder, payload=""):
    manifest = folder_project(folder, payload)
    commit(folder, "Start")
    return manifest


def measured(modules, unit="instructions", kind="emulated", model="net", experiment="on", program="", **facts):
    """A cell with these costs by module. Cells with the same `program` ran the same bytes."""
    cell = costed(model, experiment, modules, unit, kind, **facts)
    rows = [
        Operator(name="Fully Connected", category="GEMM", cost=cost, delegated=True, module=name, op="aten::linear")
        for name, cost in modules.items()
    ]
    file = cell.pte or Artifact(path="net.pte", sha256=program.ljust(64, "0"), size=1000)
    return dataclasses.replace(cell, operators=tuple(rows), pte=file)


def write_history(home, manifest, cells_of_each_run):
    """One run an hour, each on a commit of its own. Returns their ids."""
    ids = []
    with open_store(home) as store:
        history = runs.ProjectRuns(store, identity.identify(manifest).key)
        for number, cells in enumerate(cells_of_each_run):
            time = START + timedelta(hours=number)
            name = runs.new_name(time)
            ids.append(runs.id_of(name))
            results = Results(
                cells=tuple(cells),
                comparisons=(),
                steps=(),
                directory="",
                run=ids[-1],
                project_commit=f"{number:012x}".ljust(40, "0"),
            )
            history.add(name, entries.dumps(entries.reduced(results), time))
    return ids
