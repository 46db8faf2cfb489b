"""in-toto statements with SLSA's provenance predicate, made from records alone. Only `ship` signs one.

They go wherever the file goes, so they name no sample.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

from orchestrator import digests
from orchestrator.graph.step import Job
from orchestrator.imaging import repack
from orchestrator.imaging.recipes import Package, Recipe
from orchestrator.store import privacy
from orchestrator.store.blobs import Blob
from orchestrator.store.records import Record

SUFFIX = ".intoto.json"

_SHIPPED_SETTINGS = ("precision", "granularity", "group_size", "npu", "soc", "cpu")  # Others may name a file.
_PURL_TYPES = {
    "debian": "deb/debian",
    "python": "pypi",
    "conda": "conda",
}


def of_step(subjects: Mapping[str, Blob], job: Job, record: Record, images: Mapping[str, Record]) -> str:
    """`images` has the records of images, by tag."""
    step = job.step
    dependencies = [
        {"name": "executorch", "digest": {"gitCommit": job.commit}},
        *({"name": path, "digest": {"gitCommit": commit}} for path, commit in sorted(step.sources.items())),
        *([_image(step.image, images)] if step.image else []),
        *(_file(f"/in/{name}", sha256) for name, sha256 in sorted(step.inputs.items())),
        *_model_files(record),
    ]
    external = {"commit": job.commit, "request": privacy.public_request(record)}
    internal = {"command": step.command, "environment": record.declared["environment"]}
    named = {name: blob.sha256 for name, blob in subjects.items()}
    return _statement(named, record, "native" if job.builder else "sealed", external, internal, dependencies)


def of_shipment(subjects: Mapping[str, str], job: Job, record: Record, images: Mapping[str, Record]) -> str:
    """Of a shipped folder, from its export. It goes to another team, so the model's files share one digest."""
    step = job.step
    weights = {name: sha256 for name, sha256 in step.inputs.items() if name.startswith("weights/")}
    dependencies = [
        {"name": "executorch", "digest": {"gitCommit": job.commit}},
        _image(step.image, images),
        *(_file(name, _of_listing(own)) for name, own in (("/model", record.files), ("/in/weights", weights)) if own),
    ]
    settings = {name: value for name, value in step.request.items() if name in _SHIPPED_SETTINGS}
    return _statement(subjects, record, "sealed", {"commit": job.commit, "request": settings}, {}, dependencies)


def commit_beside(path: Path, sha256: str) -> str | None:
    """The commit that made a file, if its statement lies beside it and is still of these bytes."""
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        statement = json.loads(path.with_name(path.name + SUFFIX).read_bytes())
        commit: str = statement["predicate"]["buildDefinition"]["externalParameters"]["commit"]
        hashes = [subject["digest"]["sha256"] for subject in statement["subject"]]
        if sha256 in hashes and re.fullmatch("[0-9a-f]{40}", commit):
            return commit
    return None


def of_image(recipe: Recipe, images: Mapping[str, Record]) -> str:
    """Its subject's digest is the image's id."""
    record = images[recipe.tag]
    dependencies = [
        *([{"name": "executorch", "digest": {"gitCommit": recipe.commit}}] if recipe.commit else []),
        *(_image(parent.tag, images) for parent in recipe.parents),
        *({**_file(package.filename, package.sha256), "uri": _purl(package)} for package in recipe.packages),
        *(_file(name, sha256) for name, sha256 in sorted(recipe.files.items())),
    ]
    external = {"architecture": recipe.architecture, "dockerfile": recipe.dockerfile}
    return _statement({recipe.tag: record.outputs[repack.CONFIG].sha256}, record, "sealed", external, {}, dependencies)


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _statement(
    subjects: Mapping[str, str],
    record: Record,
    builder: str,
    external: Mapping[str, Any],
    internal: Mapping[str, Any],
    dependencies: list[Any],
) -> str:
    # An image that was found on the engine was built at a time that nobody noted.
    times = {"startedOn": record.created - record.seconds, "finishedOn": record.created} if record.seconds else {}
    statement = {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [_file(name, sha256) for name, sha256 in subjects.items()],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": f"urn:orchestrator:build:{record.kind}:v1",
                "externalParameters": external,
                "internalParameters": internal,
                "resolvedDependencies": dependencies,
            },
            "runDetails": {
                "builder": {"id": f"urn:orchestrator:builder:{builder}"},
                "metadata": {"invocationId": record.key, **{name: moment(seconds) for name, seconds in times.items()}},
            },
        },
    }
    return json.dumps(statement, indent=1) + "\n"


def _model_files(record: Record) -> list[dict[str, Any]]:
    """Code by name. The others may be samples, so they share the digest of what `sha256sum` prints for them."""
    code = privacy.code_files(record)
    named = [_file(f"/model/{name}", sha256) for name, sha256 in code.items()]
    others = {name: sha256 for name, sha256 in record.files.items() if name not in code}
    return [*named, _file("/model", _of_listing(others))] if others else named


def _of_listing(hashes: Mapping[str, str]) -> str:
    return digests.of_bytes(os.fsencode("".join(f"{sha256}  {name}\n" for name, sha256 in hashes.items())))


def _file(name: str, sha256: str) -> dict[str, Any]:
    return {"name": name, "digest": {"sha256": sha256}}


def _image(tag: str, images: Mapping[str, Record]) -> dict[str, Any]:
    """Its id is unknown if its record was collected, or never reached the cache."""
    known = {"digest": {"sha256": images[tag].outputs[repack.CONFIG].sha256}} if tag in images else {}
    return {"name": tag, "uri": f"docker://{tag}", **known}


def _purl(package: Package) -> str:
    return (
        f"pkg:{_PURL_TYPES.get(package.registry, 'generic')}/{quote(package.name)}@{quote(package.version, safe=':')}"
    )
