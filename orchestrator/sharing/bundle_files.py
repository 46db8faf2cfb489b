"""A bundle of pairs: each .pte with its weights, its runner and their provenance, and no more unless asked."""

from __future__ import annotations

import os
import re
from pathlib import Path

from orchestrator import digests
from orchestrator.sharing.collection import Gathered
from orchestrator.steps import provenance
from orchestrator.store import bundles, privacy
from orchestrator.store.blobs import Blobs
from orchestrator.store.records import Record

_ALWAYS = (".pte", ".ptd", "tokenizer.json", provenance.SUFFIX)
_OF_A_RUNNER = "root/runner/"
_TENSORS = (".bin", ".npy", "label.pt")

_KEY_NAME = re.compile(
    r"id_(rsa|dsa|ecdsa|ed25519)(_sk)?"
    r"|.*\.(env|pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|token)"
    r"|(.*[_.-])?(credentials?|secrets?|api[_-]?keys?|token)(\.(json|ya?ml|toml|ini|cfg|conf|txt))?",
    re.IGNORECASE,
)
_KEY_TEXT = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY|PuTTY-User-Key-File|AGE-SECRET-KEY-1|aws_secret_access_key *=")
_HEAD = 1 << 16


def of_pairs(gathered: Gathered, folder: Path, blobs: Blobs, with_samples: bool, with_etrecord: bool) -> bundles.Index:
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


def hidden_part(name: str) -> str | None:
    """`name` as far as its first hidden folder or file, if it has one."""
    found = re.match(r"(.*?/)??\.[^/]+", name, re.DOTALL)
    return found[0] if found else None


def is_key(path: Path) -> bool:
    """By its name or its start. Code that handles keys is none."""
    if _KEY_NAME.fullmatch(path.name):
        return True
    if path.suffix == ".py":
        return False
    with path.open("rb") as file:
        return bool(_KEY_TEXT.search(file.read(_HEAD)))


def is_secret(path: Path, top: Path) -> bool:
    """Whether it, or the file that it links to, is a key or is hidden below `top`."""
    shared = {*top.parents, top}
    for place in (path, path.resolve()):
        steps = [step for step in (place, *place.parents) if step not in shared]
        if is_key(place) or any(step.name.startswith(".") for step in steps):
            return True
    return False
