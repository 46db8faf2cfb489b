"""Repacks a built file system as an image whose bytes depend only on its files: not on time, order or engine."""

from __future__ import annotations

import functools
import hashlib
import json
import posixpath
import re
import struct
import tarfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator import cancellation, digests
from orchestrator.imaging import recipes
from orchestrator.imaging.recipes import Recipe
from orchestrator.store.blobs import Blobs, chunks_of
from orchestrator.store.records import Record

EPOCH = 946684800  # The year 2000. A zip archive cannot hold a file from before 1980.
_CHUNK = 1 << 20
_LEFT_OUT = re.compile(
    # What an engine puts into every container.
    r"\.|\.dockerenv|(dev|proc|sys|run/secrets)(/.*)?|run/\.containerenv|etc/(hostname|hosts|mtab|resolv\.conf)"
    # What tells of the build itself.
    r"|(tmp|var/tmp|var/log)/.*|var/cache/ldconfig(/.*)?|etc/machine-id"
)

CREATED = datetime.fromtimestamp(EPOCH, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
CONFIG = "config.json"


class LayerEntry(NamedTuple):
    """`content` is a file's SHA-256, or where a link leads."""

    kind: str
    mode: int
    owner: tuple[int, int] = (0, 0)
    size: int = 0
    content: str = ""


Listing = Mapping[str, LayerEntry]
_FOLDER = LayerEntry("folder", 0o755)
_TYPES = {"file": tarfile.REGTYPE, "folder": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}


@dataclass(frozen=True)
class Files:
    """`places` has, for each file, where on this host its bytes start."""

    listing: Listing
    places: Mapping[str, tuple[Path, int]]

    def read(self, name: str) -> Iterator[bytes]:
        return _content(name, *self.places[name], self.listing[name].size)


@dataclass(frozen=True)
class Layer:
    """`read` gives its tar archive, as often as it is called."""

    sha256: str
    size: int
    read: Callable[[], Iterator[bytes]]

    @classmethod
    def of_file(cls, sha256: str, path: Path) -> Layer:
        return cls(sha256, path.stat().st_size, functools.partial(chunks_of, path))

    @classmethod
    def of_stream(cls, read: Callable[[], Iterator[bytes]]) -> Layer:
        """Making it twice is quicker than writing it down."""
        digest = hashlib.sha256()
        size = 0
        for chunk in read():
            digest.update(chunk)
            size += len(chunk)
        return cls(digest.hexdigest(), size, read)


def of_archive(archive: Path) -> Files:
    """Hard links become copies, since engines differ in which they keep."""
    listing: dict[str, LayerEntry] = {}
    places: dict[str, tuple[Path, int]] = {}
    with tarfile.open(archive, "r:") as tar:
        for member in tar:
            name = _plain(member.name)
            mode = member.mode & 0o7777
            owner = (member.uid, member.gid)
            if member.islnk():
                listing[name] = listing[first := _plain(member.linkname)]
                places[name] = places[first]
            elif member.isfile():
                places[name] = archive, member.offset_data
                sha256 = digests.of_chunks(_content(name, *places[name], member.size))
                listing[name] = LayerEntry("file", mode, owner, member.size, sha256)
            elif member.issym():
                listing[name] = LayerEntry("link", 0o777, owner, content=member.linkname)
            elif member.isdir():
                listing[name] = LayerEntry("folder", mode, owner)
    kept = {name: entry for name, entry in listing.items() if not _LEFT_OUT.fullmatch(name)}
    for folder in ("etc", "run"):  # Where an engine made them, to hold what was just left out.
        if not any(name.startswith(f"{folder}/") for name in kept):
            kept.pop(folder, None)
    return Files(kept, places)


def of_blobs(named: Mapping[str, str], blobs: Blobs) -> Files:
    places = {name: (blobs.path(sha256), 0) for name, sha256 in named.items()}
    listing = {folder: _FOLDER for name in named for folder in _folders_above(name)}
    for name, (path, _) in places.items():
        listing[name] = LayerEntry("file", 0o755, size=path.stat().st_size, content=named[name])
    return Files(listing, places)


def layer(files: Files, below: Listing) -> Iterator[bytes]:
    """A tar archive of what differs from `below`."""
    listing = files.listing
    entries = {name: entry for name, entry in listing.items() if below.get(name) != entry}
    for folder, name in map(posixpath.split, below.keys() - listing.keys()):
        if not folder or (folder in listing and listing[folder].kind == "folder"):
            entries[posixpath.join(folder, f".wh.{name}")] = LayerEntry("file", 0)
    entries |= {folder: listing[folder] for name in entries for folder in _folders_above(name)}
    for name in sorted(entries, key=lambda name: name.split("/")):
        yield header(name, entry := entries[name])
        if entry.size:
            yield from files.read(name)
            yield padding(entry.size)
    yield bytes(2 * tarfile.BLOCKSIZE)


def header(name: str, entry: LayerEntry) -> bytes:
    member = tarfile.TarInfo(name)
    member.type = _TYPES[entry.kind]
    member.mode = entry.mode
    member.size = entry.size
    member.mtime = EPOCH
    member.uid, member.gid = entry.owner
    member.linkname = entry.content if entry.kind == "link" else ""
    return member.tobuf(tarfile.GNU_FORMAT, "utf-8")


def padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)


def _content(name: str, path: Path, start: int, size: int) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        file.seek(start)
        for done in range(0, size, _CHUNK):
            cancellation.check()
            chunk = file.read(min(_CHUNK, size - done))
            # Bytecode that names its source's time would be stale once that has changed.
            if not done and name.endswith(".pyc") and "/__pycache__/" in name and chunk[2:8] == b"\r\n\0\0\0\0":
                chunk = (chunk[:8] + struct.pack("<I", EPOCH) + chunk[12:])[: len(chunk)]
            yield chunk


def _plain(name: str) -> str:
    return posixpath.normpath(name.lstrip("/"))


def _folders_above(name: str) -> Iterator[str]:
    while name := name.rpartition("/")[0]:
        yield name


def configuration(recipe: Recipe, hashes: Sequence[str]) -> bytes:
    """`hashes` are those of its layers, from the bottom."""
    makers = [layer.tag for layer in recipes.stack(recipe)]
    return _configuration(recipe.architecture, recipes.settings(recipe), hashes, makers)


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


def archive(recipe: Recipe, hashes: Sequence[str], layers: Sequence[Layer]) -> Iterator[bytes]:
    """As `docker save` writes it, but of the layers that `hashes` names it holds only `layers`."""
    config = configuration(recipe, hashes)
    names = {"Config": f"{digests.of_bytes(config)}.json", "Layers": [f"{sha256}.tar" for sha256 in hashes]}
    manifest = json.dumps([{**names, "RepoTags": [recipe.tag]}]).encode()
    members = [("manifest.json", len(manifest), iter([manifest])), (str(names["Config"]), len(config), iter([config]))]
    members += [(f"{layer.sha256}.tar", layer.size, layer.read()) for layer in layers]
    for name, size, content in members:
        yield header(name, LayerEntry("file", 0o644, size=size))
        yield from content
        yield padding(size)
    yield bytes(1024)
