"""`ship`: writes one small folder for an app's team, from one cell that passed its check."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from pathlib import Path

from securesystemslib.signer import CryptoSigner

from orchestrator.errors import Failure, InfrastructureError, InputError, Location
from orchestrator.evaluate import timing
from orchestrator.evaluate.artifacts import Artifacts
from orchestrator.evaluate.cell import CellRun
from orchestrator.evaluate.evaluator import Evaluator
from orchestrator.evaluate.output_folders import own_folder
from orchestrator.evaluate.presence import present
from orchestrator.evaluate.project import Project, open_project
from orchestrator.executors import limits
from orchestrator.formats import shipment
from orchestrator.places import PathLike
from orchestrator.plan.selection import Selection, select
from orchestrator.results import CellResult
from orchestrator.results.shipping import Shipped
from orchestrator.shipping import folder, seeding, signing
from orchestrator.steps import provenance, weights
from orchestrator.store import address

_WORK = "shipping"
_SHOWN = 8


def ship(
    manifest: PathLike,
    *,
    out: PathLike,
    only: Sequence[str] = (),
    revisions: Sequence[str] = (),
    key: PathLike | None = None,
    jobs: int | None = None,
    locked: bool = False,
    offline: bool = False,
    cache: PathLike | None = None,
    cache_read_only: bool = False,
    presets: Sequence[PathLike] = (),
    accept_eula: bool = False,
) -> Shipped:
    """Runs the cell first. If it does not pass, that is raised, and `out` stays as it is."""
    selection = present(select(manifest, only, revisions, presets), "run", accept_eula)
    slots = limits.jobs(jobs)
    limits.memory()
    _require_one_cell(selection)
    signer = signing.signer(Path(key)) if key is not None else None
    destination = Path(out)
    _require_apart(destination, selection)
    folder.require_usable(destination)
    with open_project(selection, locked, offline, address.parse(cache, cache_read_only, offline)) as project:
        project.skip_unready()
        _require_one_cell(project.selection)
        work = own_folder(None, selection, _WORK)
        return project.evaluate(functools.partial(_ship, project, destination, signer), work, slots)


def _require_one_cell(selection: Selection) -> None:
    """Optional cells that cannot run here do not count."""
    ids = [cell.id for cell in selection.cells if cell not in selection.skipped]
    if len(ids) > 1:
        more = f" and {len(ids) - _SHOWN} more" * (len(ids) > _SHOWN)
        raise InputError(
            f"{len(ids)} cells are selected, and a shipped folder is for one",
            f"Choose it with --only: {', '.join(ids[:_SHOWN])}{more}.",
        )
    for error in selection.errors.values():
        raise error
    if not ids:
        why = next(iter(selection.skipped.values()))
        raise InfrastructureError(f"every cell is skipped: {why}", "Choose an experiment that can run here.")
    (setup,) = selection.setups.values()
    if not setup.export:
        message = f"{ids[0]} is of a given .pte, which cannot be checked against its PyTorch model"
        raise InputError(message, "Give the model as a function or a .pt2.")


def _require_apart(destination: Path, selection: Selection) -> None:
    """The cell's own files have samples and source lines."""
    parent = Path(selection.manifest.out or Path("out", selection.manifest.path.stem))
    work = Path(os.path.realpath(parent / _WORK))
    shipped = Path(os.path.realpath(destination))
    if work.is_relative_to(shipped) or shipped.is_relative_to(work):
        message = f"the cell's own files go to {parent / _WORK}, and must not be handed over"
        raise InputError(message, "Choose another --out, such as `shipped`.", Location(destination))


async def _ship(project: Project, destination: Path, signer: CryptoSigner | None, evaluator: Evaluator) -> Shipped:
    (plan,) = project.plan.cells
    artifacts = Artifacts(evaluator)
    cell = CellRun(plan, artifacts)
    await timing.run_cells([cell], evaluator.executor)
    _require_passed(cell.result)
    assert cell.model
    tests = await seeding.tests_of(cell, artifacts)
    tokenizer = weights.tokenizer(plan.setup.model.assets, evaluator.inputs.catalogue)
    shipped = folder.describe(
        cell, tests, has_tokenizer=bool(tokenizer), has_source=bool(project.selection.manifest.spec.source)
    )

    stored = [
        (shipped.pte, cell.model.pte.sha256),
        (shipped.weights, cell.model.weights.sha256 if cell.model.weights else None),
        (shipped.tokenizer, tokenizer),
    ]
    contents: dict[str, bytes | Path] = {
        **{name: evaluator.inputs.blobs.path(sha256) for name, sha256 in stored if name and sha256},
        **tests.files,
        shipment.DOCUMENT: shipped.model_dump_json(indent=1).encode() + b"\n",
        shipment.README: folder.readme(shipped, is_signed=bool(signer)),
    }
    hashes = folder.hashes(contents)
    step = evaluator.finished[plan.export]
    statement = provenance.of_shipment(hashes, step.job, step.record, evaluator.executor.image_records).encode()
    attesting = {shipment.PROVENANCE: statement}
    if signer:
        attesting[shipment.ENVELOPE] = signing.envelope(statement, signer)
    folder.write(destination, contents | attesting, hashes | folder.hashes(attesting))

    names = sorted([*contents, *attesting, shipment.SUMS])
    return Shipped(
        directory=str(destination.resolve()),
        release=shipped.release,
        commit=shipped.commit,
        packages=shipped.packages.model_dump(),
        files=tuple(names),
        size=sum((destination / name).stat().st_size for name in names),
        signed=bool(signer),
        weaknesses=shipped.weaknesses,
        cell=cell.result,
        steps=project.steps,
    )


def _require_passed(result: CellResult) -> None:
    if result.status == "failed":
        raise Failure(f"nothing was shipped, since {result.id} failed: {result.reason}", result.remedy or "")
    if result.status != "passed":
        raise InfrastructureError(
            f"nothing was shipped, since {result.id} did not run: {result.reason}", result.remedy or ""
        )
    if result.check == "none":
        raise InputError(
            f"nothing was shipped, since nothing checked the outputs of {result.id}",
            "Choose an experiment that runs the model, such as one on target qemu.",
        )
