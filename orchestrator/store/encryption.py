"""AES-SIV over streams. The same key and content give the same bytes, so writers may race.

A private record as the shared cache holds it. Only a machine that has all the step's inputs can open it.

Its key comes from the content of the user's files that the step read, and from what the step declared. That holds
the hashes of the samples that it was given, which are published nowhere. The hashes that are published, SHA-256 of a
file and of a declaration, do not give the key, since ours start from another prefix.
"""

from __future__ import annotations

import base64
import functools
import hashlib
import hmac
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from orchestrator import digests
from orchestrator.store import privacy
from orchestrator.store.blobs import WrongContent, as_file, chunks_of, compress, decompress
from orchestrator.store.privacy import Originals
from orchestrator.store.records import Record

_CHUNK = 1 << 20
_TAG = 16

_PREFIX = b"orchestrator key 1\0"
_LONGEST_RECORD = 256 << 20


@dataclass(frozen=True)
class Key:
    secret: bytes = field(repr=False)

    def derived(self, purpose: str) -> Key:
        """It tells nothing of this key, or of one for another purpose."""
        return Key(hmac.digest(self.secret, purpose.encode(errors="surrogateescape"), "sha256"))

    @property
    def name(self) -> str:
        """It may be published."""
        return self.derived("name").secret.hex()

    def encrypted(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Compressed first, which cannot be done afterwards."""
        cipher = self._cipher()
        for position, piece in _pieces(compress(chunks), _CHUNK):
            yield cipher.encrypt(piece, [position])

    def decrypted(self, chunks: Iterable[bytes], limit: int | None) -> Iterator[bytes]:
        """A stream that is cut short may just end, so the caller must check what it got."""
        cipher = self._cipher()
        pieces = (cipher.decrypt(piece, [position]) for position, piece in _pieces(chunks, _CHUNK + _TAG))
        try:
            yield from decompress(pieces, limit)
        except (InvalidTag, ValueError):
            raise WrongContent("it cannot be decrypted") from None

    def _cipher(self) -> AESSIV:
        return AESSIV(hmac.digest(self.secret, b"cipher", "sha512"))


def _pieces(chunks: Iterable[bytes], size: int) -> Iterator[tuple[bytes, bytes]]:
    file = as_file(chunks)
    for position in itertools.count():
        if not (piece := file.read(size)):
            return
        yield position.to_bytes(8), piece


@dataclass(frozen=True)
class Envelope:
    """`tags` stand for the paths of the files that were read. A reader finds them by trying the names that it has."""

    summary: Record
    tags: frozenset[str]
    content: bytes

    def dumps(self) -> bytes:
        content = base64.b64encode(self.content).decode()
        body = {"summary": self.summary.dumps(), "tags": sorted(self.tags), "content": content}
        return json.dumps({"checksum": digests.of_json(body), "envelope": body}).encode()

    @classmethod
    def loads(cls, data: bytes) -> Envelope:
        """The checksum tells a damaged one from one that is for other files."""
        try:
            document = json.loads(data)
            body = document["envelope"]
            summary = Record.loads(body["summary"].encode())
            if document["checksum"] == digests.of_json(body) and summary and summary.is_harmless:
                return cls(summary, frozenset(body["tags"]), base64.b64decode(body["content"]))
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise WrongContent("it is not as it was written")


def close_envelope(record: Record, originals: Originals) -> tuple[Envelope, Key] | None:
    """With the key for its private outputs. None if a file is no longer the one that the step read."""
    folder = originals.folder
    declared = _key_of(record.declared)
    try:
        if not all(folder and _hashes(folder / name)[0] == sha256 for name, sha256 in record.files.items()):
            return None
        names = {_direct(folder, name) for name in record.files} if folder else set()
        own, for_outputs = _keys(declared, originals, names)
    except OSError:
        return None
    paths = {path.as_posix() for name in map(PurePosixPath, names) for path in (name, *name.parents)}
    summary = privacy.summary(record, privacy.notable_outputs(record))
    content = b"".join(own.encrypted([record.dumps().encode()]))
    return Envelope(summary, frozenset(_tag(declared, path) for path in paths), content), for_outputs


def open_envelope(
    envelope: Envelope, declaration: Mapping[str, Any], originals: Originals
) -> tuple[Record, Key] | None:
    """With the key for its private outputs. None if this machine has other files."""
    folder = originals.folder
    declared = _key_of(declaration)
    try:
        own, for_outputs = _keys(declared, originals, _tagged(folder, "", declared, envelope.tags) if folder else ())
        record = Record.loads(b"".join(own.decrypted([envelope.content], _LONGEST_RECORD)))
    except (OSError, WrongContent):
        return None
    return (record, for_outputs) if record and record.is_harmless else None


def _keys(declared: Key, originals: Originals, names: Iterable[str]) -> tuple[Key, Key]:
    """The record's, and its outputs'. Exports that read the same files share the second, and so share their samples."""
    contents = {name: _hashes(originals.folder / name)[1] for name in names} if originals.folder else {}
    if not (contents or originals.text):
        return declared.derived("record"), declared.derived("outputs")
    read = _key_of([contents, originals.text.hex()])
    return read.derived(declared.secret.hex()), read.derived("outputs")


def _key_of(value: object) -> Key:
    return Key(hashlib.sha256(_PREFIX + json.dumps(value, sort_keys=True).encode()).digest())


def _tag(declared: Key, path: str) -> str:
    return declared.derived(f"path {path}").secret.hex()[:24]


def _tagged(folder: Path, prefix: str, declared: Key, tags: frozenset[str]) -> Iterator[str]:
    """It lists only the folders on the way to those files."""
    for path in folder.iterdir():
        if _tag(declared, name := prefix + path.name) not in tags:
            continue
        if path.is_dir():
            yield from _tagged(path, f"{name}/", declared, tags)
        elif path.is_file():
            yield name


def _direct(folder: Path, name: str) -> str:
    """No listing shows `..`."""
    if ".." not in PurePosixPath(name).parts:
        return name
    return os.path.relpath((folder / name).resolve(), folder.resolve())


def _hashes(path: Path) -> tuple[str, str]:
    """A file's SHA-256, and its secret hash."""
    status = path.stat()
    return _hashes_of_version(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@functools.cache
def _hashes_of_version(path: Path, version: tuple[int, ...]) -> tuple[str, str]:
    public = hashlib.sha256()
    secret = hashlib.sha256(_PREFIX)
    for chunk in chunks_of(path):
        public.update(chunk)
        secret.update(chunk)
    return public.hexdigest(), secret.hexdigest()
