"""What others may see of a step. Each list names what is public, so all that is new is private.

Samples, their names, what is computed from them, and the model's source text are in nothing that is listed here.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.store.blobs import Blob
from orchestrator.store.records import Record

WITHHELD = "withheld"

_KINDS = ("image", "runner", "package")
_OUTPUTS = ("model.pte", "model.ptd")
_INPUTS = re.compile(r"model\.(pte|ptd)|(guest|root)/.+")
_SETTINGS = (
    *("source", "backend", "precision", "quantizes", "calibrates", "granularity", "group_size", "modules", "operators"),
    *("weights", "bundle", "soc", "npu", "cpu", "methods", "dynamic", "passes", "memory_planner", "delegates"),
    *("qnn_sdk", "overrides", "metric", "check", "traces", "threads", "affinity", "warmup", "runs"),
)
# By the section of a manifest, the keys whose values results.json and a shared history show.
_MANIFEST_KEYS = {
    "models": ("source", "methods", "dynamic", "metric", "min_score", "packages", "weights.hub", "weights.revision"),
    "exports": (*_SETTINGS, "system_config", "memory_mode", "tolerance", "budgets", "timeout"),
    "experiments": (
        *("preset", "target.kind", "threads", "runs", "warmup", "affinity", "mode", "max_new_tokens", "cmake", "pins"),
        *("sources", "program", "selective", "submodules", "board", "npu", "app", "kconfig", "overlays", "modules"),
        *("optional", "timeout", "budget", "cooling", "budgets", "gate"),
    ),
}
# The outputs that people pass around, and later ask `inspect` about. Only their hashes are public.
_NOTABLE = re.compile(r"\.(pte|bpte|ptd|etrecord|etdp|elf)$|/executor_runner$")
# A runner that has these linked in is as private as they are.
_SAMPLES = re.compile(r"model\.bpte|(inputs|reference|cases)/.+")
_SUMMARY_OF = "summary_of"

# The files beside a model that may hold credentials.
_KEY_NAME = re.compile(
    r"id_(rsa|dsa|ecdsa|ed25519)(_sk)?"
    r"|.*\.(env|pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|token)"
    r"|(.*[_.-])?(credentials?|secrets?|api[_-]?keys?|token)(\.(json|ya?ml|toml|ini|cfg|conf|txt))?",
    re.IGNORECASE,
)
_KEY_TEXT = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY|PuTTY-User-Key-File|AGE-SECRET-KEY-1|aws_secret_access_key *=")
_HEAD = 1 << 16


@dataclass(frozen=True)
class Originals:
    """The model's own files on this machine: its `folder`, or the `text` of a model that lies in a commit."""

    folder: Path | None = None
    text: bytes = b""


def is_public(declared: Mapping[str, Any]) -> bool:
    """Whether the step's whole record and all its outputs are."""
    return declared.get("kind") in _KINDS and not any(map(_SAMPLES.fullmatch, declared.get("inputs", ())))


def is_public_input(name: str) -> bool:
    return bool(_INPUTS.fullmatch(name))


def is_public_setting(section: str, key: str) -> bool:
    """`key` is dotted, such as `target.kind` in an entry of `experiments`."""
    return section == "pins" or any(f"{key}.".startswith(f"{public}.") for public in _MANIFEST_KEYS[section])


def is_public_file(name: str) -> bool:
    """Whether the name and the hash of a model's file are. Any other may be a sample."""
    return name.endswith((".py", ".pte", ".ptd"))


def public_outputs(record: Record) -> dict[str, Blob]:
    if is_public(record.declared):
        return dict(record.outputs)
    return {name: blob for name, blob in record.outputs.items() if name in _OUTPUTS}


def notable_outputs(record: Record) -> dict[str, Blob]:
    return {name: blob for name, blob in record.outputs.items() if _NOTABLE.search(name)}


def public_request(record: Record) -> dict[str, Any]:
    request = dict(record.declared.get("request", {}))
    if not is_public(record.declared):
        request |= {name: WITHHELD for name, value in request.items() if value and name not in _SETTINGS}
    return request


def code_files(record: Record) -> dict[str, str]:
    """Those of `record.files` whose names and hashes are public. Any other file may be a sample."""
    source = record.declared.get("request", {}).get("source") or {}
    return {name: sha256 for name, sha256 in record.files.items() if name.endswith(".py") or name == source.get("file")}


def summary(record: Record, outputs: Mapping[str, Blob]) -> Record:
    """Enough for `inspect` to say what made `outputs`. No step finds it in the place of the record."""
    inputs = record.declared.get("inputs", {})
    declared = {
        _SUMMARY_OF: record.key,
        "image": record.declared.get("image"),
        "request": public_request(record),
        "inputs": {name: sha256 for name, sha256 in inputs.items() if is_public_input(name)},
    }
    reads = {name: f"content {sha256}" for name, sha256 in code_files(record).items()}
    return dataclasses.replace(record, declared=declared, reads=reads, outputs=outputs, needs=())


def is_summary(record: Record) -> bool:
    return _SUMMARY_OF in record.declared


def step_key(record: Record) -> str:
    """The key of the step, also where `record` is only its summary."""
    return str(record.declared.get(_SUMMARY_OF, record.key))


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
