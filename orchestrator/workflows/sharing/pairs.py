"""A bundle of pairs: each .pte with its weights, its runner and their provenance, and no more unless asked."""

from __future__ import annotations

import os
from pathlib import Path

from orchestrator import digests
from orchestrator.steps import provenance
from orchestrator.store import bundles, privacy
from orchestrator.store.blobs import Blobs
from orchestrator.store.records import Record
from orchestrator.workflows.sharing.gathering import Gathered

_ALWAYS = (".pte", ".ptd", "tokenizer.json", provenance.SUFFIX)
_OF_A_RUNNER = "root/runner/"
_TENSORS = (".bin", ".npy", "label.pt")


def index(gathered: Gathered, folder: Path, blobs: Blobs, with_samples: bool, with_etrecord: bool) -> bundles.Index:
    """`folder` is the output folder that gathering filled. Of each step there is only a summary, for `inspect`."""
    endings = list(_ALWAYS)
    if with_samples:
        endings.append(".bpte")
    if with_etrecord:
        endings.append(".etrecord")
    runners = {sha256 for _, record in gathered.steps for sha256 in _runner_files(record)}
    found = bundles.Index()
    for path in sorted(folder.rglob("*")):
        if path.is_file() and (path.name.endswith(tuple(endings)) or digests.of_file(path) in runners):
            file = bundles.File(sha256=blobs.add_file(path).sha256, executable=os.access(path, os.X_OK))
            found.files[path.relative_to(folder).as_posix()] = file
    taken = {file.sha256 for file in found.files.values()}
    for job, record in gathered.steps:
        outputs = {name: blob for name, blob in record.outputs.items() if blob.sha256 in taken}
        found.steps.append(bundles.Step(text=privacy.summary(record, outputs).dumps(), commit=job.commit))
    for pte, record in gathered.exports.items() if with_samples else ():
        samples = pte.relative_to(folder).with_suffix(".samples")
        for name, blob in record.outputs.items():
            if name.endswith(_TENSORS) and not name.startswith("compiler/"):
                found.files[(samples / name).as_posix()] = bundles.File(sha256=blob.sha256)
    return found


def _runner_files(record: Record) -> list[str]:
    """One that has samples linked in is not among them."""
    outputs = privacy.public_outputs(record)
    return [blob.sha256 for name, blob in outputs.items() if name.startswith(_OF_A_RUNNER)]
