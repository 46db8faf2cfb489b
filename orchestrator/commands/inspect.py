"""`inspect`: what a file is and holds, and what made it, with no engine and no torch."""

from __future__ import annotations

import os
from collections import Counter
from pathlib import Path
from typing import Any

from orchestrator import digests, places
from orchestrator.analysis import operators
from orchestrator.errors import InputError
from orchestrator.formats import identify, pte, shipment
from orchestrator.manifest.models import GivenModel
from orchestrator.steps import pairing, provenance, runner
from orchestrator.store import address, privacy
from orchestrator.store.local import Store, open_store
from orchestrator.store.records import Record

_PAIR = ("model.pte", runner.PROGRAM)


def inspect(path: Path, cache: str | None = None) -> dict[str, Any]:
    """A file of another format is known too, if the store or the cache has the step that made it.

    A shipped folder stands for its .pte.
    """
    if shipment.is_shipped(path):
        path /= shipment.read_whole(path).pte
    if shared := address.parse(cache, read_only=True):
        with open_store(places.home(), cache=shared) as store:
            return _facts(path, store)
    return _facts(path, Store(places.home() / "store"))


def _facts(path: Path, store: Store) -> dict[str, Any]:
    try:
        kind = identify.identify(path)
    except InputError:
        is_readable = os.path.isfile(path) and os.access(path, os.R_OK) and path.stat().st_size  # noqa: PTH113
        if not (is_readable and (history := _history(store, sha256 := digests.of_file(path)))):
            raise
        about = {"size": path.stat().st_size, "sha256": sha256}
        return {"format": "stored", "description": "a file that the store knows", **about, **history}
    facts = _by_format(path, kind, store)
    return facts | _history(store, facts["sha256"])


def _history(store: Store, sha256: str) -> dict[str, Any]:
    """`made_by` ends with what made the .pte and the runner that those steps took."""
    makers = store.makers(sha256)
    taken = {
        sha256 for record, _ in makers for name, sha256 in record.declared.get("inputs", {}).items() if name in _PAIR
    }
    steps = [*makers, *(maker for needed in sorted(taken) for maker in store.makers(needed))]
    if steps:
        return {"made_by": [_step(*step) for step in steps]}
    users = [f"{record.kind} {record.label}" for record in store.mentioning(sha256) if sha256 in record.needs]
    return {"used_by": users} if users else {}


def _step(record: Record, commits: list[str]) -> dict[str, Any]:
    settings = dict(record.declared.get("request", {}))
    source = settings.pop("source") if record.kind == "export" and "source" in settings else None
    model = {"model": ":".join(map(str, source.values())), "files": record.files} if source else {}
    return {
        "kind": record.kind,
        "label": record.label,
        "key": privacy.step_key(record),
        "commits": commits,
        **model,
        "settings": settings,
        "image": record.declared.get("image") or None,
        "created": provenance.moment(record.created),
    }


def _by_format(path: Path, kind: str, store: Store) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "format": kind,
        "description": identify.DESCRIPTIONS[kind],
        "size": path.stat().st_size,
        "sha256": digests.of_file(path),
    }
    if kind == "pte":
        facts |= {**_origin(path, facts["sha256"], store), **_program(path)}
    elif kind == "bpte":
        bundle = identify.read_bundle(path)
        facts |= {"backends": bundle.program.backends, "operators": bundle.program.operators, "cases": bundle.cases}
    elif kind == "etdump":
        facts |= _trace(path)
    elif kind == "etrecord":
        facts["members"] = identify.zip_members(path)
    return facts


def _origin(path: Path, sha256: str, store: Store) -> dict[str, Any]:
    """A damaged shipped folder says nothing of its .pte."""
    is_shipped = shipment.holds(path)
    damage = [error.message for error in shipment.damage(path.parent)] if is_shipped else []
    shipped = shipment.read(path.parent) if is_shipped and not damage else None
    facts: dict[str, Any] = {"commits": pairing.origins(GivenModel(path, shipment=shipped), sha256, store)}
    if shipped:
        facts |= {"release": shipped.release, "packages": shipped.packages.model_dump(), "tests": len(shipped.tests)}
    if damage:
        facts["damage"] = damage
    return facts


def _program(path: Path) -> dict[str, Any]:
    program = identify.read_pte(path)
    methods = [
        {
            "name": method.name,
            "inputs": [_described(value) for value in method.inputs],
            "outputs": [_described(value) for value in method.outputs],
            "delegates": len(method.delegates),
            "planned_bytes": method.planned_bytes,
        }
        for method in program.methods
    ]
    return {"backends": program.backends, "operators": program.operators, "methods": methods, **_weights(path)}


def _weights(path: Path) -> dict[str, str]:
    try:
        found = identify.weights_of(path)
    except InputError as error:
        return {"missing_weights": error.cause if error.at and error.at.file == path else error.message}
    return {"weights": str(found)} if found else {}


def _described(value: pte.MethodValue) -> str:
    if value.kind != "tensor":
        return value.kind
    layout = "" if list(value.dim_order) == sorted(value.dim_order) else f" in order {list(value.dim_order)}"
    return f"{value.dtype}{list(value.shape)}{layout}"


def _trace(path: Path) -> dict[str, Any]:
    trace = identify.read_etdump(path)
    ticks: Counter[str] = Counter()
    for row in operators.rows(trace.inferences[-1]) if trace.inferences else ():
        ticks[row.name] += row.ticks
    return {
        "inferences": len(trace.inferences),
        "events": sum(len(block.events) for block in trace.blocks),
        "unit": "ticks; the file does not say of what (ns on Linux, 1,000 an instruction on target qemu)",
        "last_inference": dict(ticks),
    }
