"""A part of a store as one archive: a tar file, compressed with Zstandard.

bundle.json   what it holds
blobs/SHA256  each file's content

No member's own name, kind or mode is ever used, so none can lead outside a folder.
"""

from __future__ import annotations

import json
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Annotated

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from orchestrator import files, progress
from orchestrator.errors import InputError, Location
from orchestrator.store.blobs import Blobs, WrongContent, as_file, chunks_of, compress, decompress
from orchestrator.store.records import Record

FORMAT = 1
_INDEX = "bundle.json"
_LONGEST_INDEX = 256 << 20
_REMEDY = "Copy it again, or make it anew with `orchestrator bundle create`."


def _inside(name: str) -> str:
    if not files.stays_inside(name) or ".git" in name.lower().split("/"):
        raise ValueError(f"{name[:80]!r} is no path inside a folder")
    return name


Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]
Name = Annotated[str, AfterValidator(_inside)]


class BundledFile(BaseModel):
    sha256: Sha256
    executable: bool = False


class BundledStep(BaseModel):
    """`text` is its record as the store writes it."""

    text: str
    commit: Commit | None

    @property
    def record(self) -> Record:
        if not ((record := Record.loads(self.text.encode())) and record.is_harmless):
            raise WrongContent("a record in it is not as it was written")
        return record


class Source(BaseModel):
    """A commit's files, as a pack of git's."""

    tree: Commit
    pack: Sha256


class Index(BaseModel):
    """`more` are the blobs that nothing else here names: layers and downloads.

    `left_out` names the hidden files and keys that the project uses, and that must be copied by hand.
    """

    format: int = FORMAT
    manifest: Name | None = None
    files: dict[Name, BundledFile] = Field(default={})
    left_out: list[str] = Field(default=[])
    steps: list[BundledStep] = Field(default=[])
    origins: dict[Sha256, list[Commit]] = Field(default={})
    sources: dict[Commit, Source] = Field(default={})
    more: list[Sha256] = Field(default=[])

    def hashes(self) -> set[str]:
        outputs = (blob.sha256 for step in self.steps for blob in step.record.outputs.values())
        packs = (source.pack for source in self.sources.values())
        return {*(file.sha256 for file in self.files.values()), *outputs, *packs, *self.more}


def write(index: Index, blobs: Blobs, path: Path) -> None:
    paths = {f"blobs/{sha256}": blobs.path(sha256) for sha256 in sorted(index.hashes())}

    def member(name: str, size: int, content: Iterator[bytes]) -> Iterator[bytes]:
        header = tarfile.TarInfo(name)
        header.size = size
        yield header.tobuf(tarfile.GNU_FORMAT)
        yield from content
        yield bytes(-size % tarfile.BLOCKSIZE)

    def members() -> Iterator[bytes]:
        text = index.model_dump_json(indent=1).encode()
        yield from member(_INDEX, len(text), iter([text]))
        for name, blob in paths.items():
            yield from member(name, blob.stat().st_size, chunks_of(blob))
        yield bytes(2 * tarfile.BLOCKSIZE)

    with progress.activity(f"write {path.name}"), files.replacing(path) as partial, partial.open("wb") as file:
        file.writelines(compress(members()))


def looks_like_one(path: Path) -> bool:
    try:
        return as_file(decompress(chunks_of(path))).read(len(_INDEX)) == _INDEX.encode()
    except WrongContent:
        return False


def read(path: Path, blobs: Blobs) -> Index:
    """Stores its blobs, and nothing else. If it returns, the whole archive was sound."""
    at = Location(path)
    if not path.is_file():
        raise InputError("not a file" if path.exists() else "no such file", "Check the path.", at)
    index = None
    try:
        stream = as_file(decompress(chunks_of(path)))
        with progress.activity(f"read {path.name}"), tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16) as tar:
            index = _index(tar, at)
            awaited = {f"blobs/{sha256}": sha256 for sha256 in index.hashes()}
            while member := tar.next():
                if not (member.isfile() and (sha256 := awaited.pop(member.name, None))):
                    raise WrongContent(f"it holds {member.name[:80]!r}, which it should not")
                blobs.add(_chunks(tar.extractfile(member)), sha256)
            if awaited:
                raise WrongContent("it is cut short")
            for _ in _chunks(stream):  # The checksum of it all comes last.
                pass
    except tarfile.TarError as error:
        raise InputError("this bundle is damaged: it is cut short" if index else "not a bundle", _REMEDY, at) from error
    except WrongContent as error:
        raise InputError(f"this bundle is damaged: {error}" if index else "not a bundle", _REMEDY, at) from error
    return index


def _index(tar: tarfile.TarFile, at: Location) -> Index:
    first = tar.next()
    if not (first and first.name == _INDEX and first.isfile() and first.size <= _LONGEST_INDEX):
        raise WrongContent("it has no index")
    try:
        document = json.loads(b"".join(_chunks(tar.extractfile(first))))
        if (found := document["format"]) != FORMAT:
            message = f"this bundle has format {str(found)[:20]}, and this version reads format {FORMAT}"
            raise InputError(message, "Upgrade orchestrator.", at)
        return Index.model_validate(document)
    except ValidationError as error:
        why = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"this bundle is refused: {why}", _REMEDY, at) from error
    except (ValueError, KeyError, TypeError) as error:
        raise WrongContent("its index cannot be read") from error


def _chunks(file: IO[bytes] | None) -> Iterator[bytes]:
    while file and (chunk := file.read(1 << 20)):
        yield chunk
