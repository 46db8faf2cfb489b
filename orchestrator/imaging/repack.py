"""A repacked image: its configuration, whose hash is its id, its record, and the archive that an engine loads."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from orchestrator import digests
from orchestrator.imaging import dockerfile, layers
from orchestrator.imaging.recipes import Recipe
from orchestrator.store.blobs import Blobs, chunks_of
from orchestrator.store.records import Record

CREATED = datetime.fromtimestamp(layers.EPOCH, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
CONFIG = "config.json"


def configuration(recipe: Recipe, hashes: Sequence[str]) -> bytes:
    """`hashes` are those of its layers, from the bottom."""
    makers = [layer.tag for layer in dockerfile.stack(recipe)]
    return _configuration(recipe.architecture, dockerfile.settings(recipe), hashes, makers)


def id_of_described(described: Mapping[str, Any], makers: Sequence[str]) -> str:
    """From what an engine says of a repacked image. Its own `Id` will not do: on containerd it is the manifest's."""
    settings = {
        name: value for name in ("Cmd", "Entrypoint", "Env", "Labels") if (value := described["Config"].get(name))
    }
    hashes = [layer.removeprefix("sha256:") for layer in described["RootFS"]["Layers"]]
    return f"sha256:{digests.of_bytes(_configuration(described['Architecture'], settings, hashes, makers))}"


def _configuration(
    architecture: str, settings: Mapping[str, Any], hashes: Sequence[str], makers: Sequence[str]
) -> bytes:
    document = {
        "architecture": architecture,
        "os": "linux",
        "created": CREATED,
        "config": settings,
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{sha256}" for sha256 in hashes]},
        "history": [{"created": CREATED, "created_by": maker} for maker in makers],
    }
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()


def record(recipe: Recipe, hashes: Sequence[str], blobs: Blobs, seconds: float = 0) -> Record:
    """Its layer is no output, so that the record can be used without it."""
    return Record(
        kind="image",
        label=recipe.tag,
        declared=recipe.declared,
        outputs={CONFIG: blobs.add([configuration(recipe, hashes)])},
        needs=(*recipe.context.values(), hashes[-1]),
        seconds=seconds,
    )


def id_of(record: Record) -> str:
    return f"sha256:{record.outputs[CONFIG].sha256}"


def hashes_of(record: Record, blobs: Blobs) -> list[str]:
    """Of its layers. Empty if the record, which may come from elsewhere, makes no sense."""
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        ids = json.loads(blobs.path(record.outputs[CONFIG].sha256).read_bytes())["rootfs"]["diff_ids"]
        if all(map(digests.is_sha256, hashes := [cell_id.removeprefix("sha256:") for cell_id in ids])):
            return hashes
    return []


def archive(recipe: Recipe, hashes: Sequence[str], paths: Mapping[str, Path]) -> Iterator[bytes]:
    """As `docker save` writes it, but with only the layers that have `paths`."""
    config = configuration(recipe, hashes)
    names = {"Config": f"{digests.of_bytes(config)}.json", "Layers": [f"{sha256}.tar" for sha256 in hashes]}
    manifest = json.dumps([{**names, "RepoTags": [recipe.tag]}]).encode()
    members = [("manifest.json", len(manifest), iter([manifest])), (str(names["Config"]), len(config), iter([config]))]
    members += [(f"{sha256}.tar", path.stat().st_size, chunks_of(path)) for sha256, path in paths.items()]
    for name, size, content in members:
        yield layers.header(name, layers.Entry("file", 0o644, size=size))
        yield from content
        yield layers.padding(size)
    yield bytes(1024)
