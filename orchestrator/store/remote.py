"""The cache that machines share. It is the store's second level, and its failures cost only time.

v1/blobs/ab/abcd...                public content, compressed
v1/records/DECLARED/KEY            a public step, written after its outputs
v1/encrypted/blobs/ab/abcd...      private content, under a name that its key gives
v1/encrypted/records/DECLARED/KEY  a private step, in an envelope
v1/made/SHA256/COMMIT.DECLARED.KEY that step made this file, and holds for that commit
v1/named/NAME                      a file that is replaced, such as the last good results, or a run of the history

Whatever is read is checked, and whatever is written is whole and true by itself, so writers need no lock.
Steps of any kind that an earlier version put among the public ones are still found.
"""

from __future__ import annotations

import contextvars
import functools
import itertools
import re
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from orchestrator import cancellation, digests, progress
from orchestrator.errors import InputError
from orchestrator.store import encryption, privacy
from orchestrator.store.address import CacheAddress
from orchestrator.store.blobs import Blob, Blobs, WrongContent, chunks_of, compress, decompress
from orchestrator.store.bucket import PART, Bucket, BucketError, NoSuchObject
from orchestrator.store.encryption import Envelope, Key
from orchestrator.store.privacy import Originals
from orchestrator.store.records import Record, key_of

T = TypeVar("T")
U = TypeVar("U")

_AT_ONCE = 8
_BATCH = 256
_NEWEST = 256  # Of one step's records, each for other sources. A miss must not read years of them.
_REST_SECONDS = 300
_LONGEST_DOCUMENT = 256 << 20
_PUBLIC = "v1/records"
_PRIVATE = "v1/encrypted/records"
_MARKER = re.compile(r"([0-9a-f]{40})\.([0-9a-f]{64})\.([0-9a-f]{64})")


class Remote:
    """Reads block. Writes go on in the background, until `flush`.

    `troubles` holds why `reading` or `writing` failed, if it has.
    """

    def __init__(self, address: CacheAddress, blobs: Blobs) -> None:
        self.address = address
        self.troubles: dict[str, str] = {}
        self._bucket = Bucket(address)
        self._blobs = blobs
        self._resting_until = {"reading": 0.0, "writing": 0.0}
        self._lock = threading.RLock()
        self._uploads: dict[str, Future[bool]] = {}
        self._for_blobs = ThreadPoolExecutor(_AT_ONCE)
        self._for_records = ThreadPoolExecutor(_AT_ONCE)  # They wait for blobs, so must not hold those threads.
        self._sound: set[str] = set()
        self._damaged: set[str] = set()
        with cancellation.scope() as self._cancel:  # Of their own, since uploads outlast the work that offers them.
            self._background = contextvars.copy_context()

    def find(
        self, declared: Mapping[str, Any], fits: Callable[[Record], bool], known: Collection[str], originals: Originals
    ) -> Record | None:
        """The newest record that fits, of those whose keys are not `known`. The store then has its outputs."""
        found = () if privacy.is_public(declared) else self._newest(_PRIVATE, declared, known, self._envelope)
        for record, key in filter(
            None, (encryption.open_envelope(envelope, declared, originals) for envelope in found)
        ):
            public = _sizes(privacy.public_outputs(record))
            if fits(record) and self.pull(public) and self.pull(_sizes(record.outputs), key):
                return record
        for record in self._newest(_PUBLIC, declared, known, self._record):
            if fits(record) and self.pull(_sizes(record.outputs)):
                return record
        return None

    def record(self, declared_key: str, key: str) -> Record | None:
        """Of a private step, only the summary."""
        if envelope := self._envelope(f"{_PRIVATE}/{declared_key}/{key}"):
            return envelope.summary
        return self._record(f"{_PUBLIC}/{declared_key}/{key}")

    def makers(self, sha256: str) -> list[tuple[str, str, str]]:
        """The commit, declared key and key of each step that is known to make this file."""
        listed = self._reading(lambda: self._bucket.names(f"v1/made/{sha256}")) or []
        return [(found[1], found[2], found[3]) for name in listed if (found := _MARKER.fullmatch(name))]

    def has(self, sha256: str) -> bool:
        return bool(self._reading(lambda: self._bucket.has(_blob(sha256))))

    def lacking(self, hashes: list[str]) -> list[str]:
        """Those that it is known not to have. One that is down lacks nothing."""
        answers = _each(lambda sha256: self._reading(lambda: self._bucket.has(_blob(sha256))), hashes)
        return [sha256 for sha256, has in zip(hashes, answers, strict=True) if has is False]

    def pull(self, sizes: Mapping[str, int | None], key: Key | None = None) -> bool:
        """Fetches those of these blobs that the store lacks. True if it then has them all. Private ones need `key`."""

        def one(sha256: str) -> bool:
            if key:
                name = _private_blob(own := key.derived(sha256))
                content = own.decrypted(decompress(self._bucket.read(name)), sizes[sha256])
            else:
                content = decompress(self._bucket.read(name := _blob(sha256)), sizes[sha256])
            return bool(self._checked(name, f"file {sha256[:12]}", lambda: self._blobs.add(content, sha256)))

        return all(_each(one, [sha256 for sha256 in sizes if not self._blobs.intact(sha256)]))

    def offer_blob(self, sha256: str) -> Future[bool]:
        """Anyone who reads the cache can then read it."""
        return self._offer(self._for_blobs, _blob(sha256), lambda: chunks_of(self._blobs.location(sha256)))

    def offer(
        self, record: Record, commit: str | None = None, originals: Originals | None = None, is_new: bool = False
    ) -> None:
        """One that `is_new` replaces the cache's, which was of no use or it would not have been made again.

        A private step that read files stays here until it is offered with its `originals`.
        """
        name = _name_of(record)
        is_public = privacy.is_public(record.declared)
        written = []
        with self._lock:
            if is_new:
                self._damaged.add(name)
            if record.reads and not (is_public or originals):
                return
            if name in self._damaged or name not in self._sound:
                outputs = [self.offer_blob(blob.sha256) for blob in privacy.public_outputs(record).values()]
                content = functools.partial(self._content, record, originals or Originals())
                written = [self._offer(self._for_records, name, content, after=outputs)]
        for blob in privacy.notable_outputs(record).values() if commit else ():
            marker = f"v1/made/{blob.sha256}/{commit}.{key_of(record.declared)}.{record.key}"
            self._offer(self._for_records, marker, list, after=written)

    def keep(self, name: str, content: bytes) -> bool:
        """Replaces the file of that name, such as `nightly/main.json`. False if it could not, or may not."""
        path = _named(name)
        sealed = [digests.of_bytes(content).encode(), content]
        return bool(self._writing(lambda: self._write(path, sealed)))

    def fetch(self, name: str) -> bytes | None:
        """What was kept under that name. None if nothing was, or it is not available."""

        def read() -> bytes:
            sealed = self._document(path)
            if digests.of_bytes(sealed[64:]).encode() != sealed[:64]:
                raise WrongContent("it does not match its hash")
            return sealed[64:]

        return self._checked(path := _named(name), f"file {name}", read)

    def fetch_all(self, names: Sequence[str]) -> Iterator[bytes | None]:
        """As `fetch`, several at a time."""
        for start in range(0, len(names), _BATCH):
            yield from _each(self.fetch, list(names[start : start + _BATCH]))

    def kept(self, folder: str) -> list[str]:
        """The names of what was kept in that folder, without the folder's."""
        return self._reading(lambda: self._bucket.names(_named(folder))) or []

    def is_kept(self, name: str) -> bool:
        """Whole or not."""
        return bool(self._reading(lambda: self._bucket.has(_named(name))))

    def flush(self) -> bool:
        """Waits for all that was offered. True if the cache now has it."""
        with self._lock:
            uploads = list(self._uploads.values())
        if not all(future.done() for future in uploads):
            with progress.activity("upload to the cache"):
                cancellation.abandonable(lambda: [future.exception() for future in uploads])
        return all([future.result() for future in uploads])  # noqa: C419 - Each one's fault must surface.

    def close(self) -> None:
        """Cancels the uploads that are not done."""
        self._cancel()
        self._for_blobs.shutdown(cancel_futures=True)
        self._for_records.shutdown(cancel_futures=True)

    def _newest(
        self, folder: str, declared: Mapping[str, Any], known: Collection[str], read: Callable[[str], T | None]
    ) -> Iterator[T]:
        """They are read only as far as they are asked for."""
        folder = f"{folder}/{key_of(declared)}"
        listed = self._reading(lambda: self._bucket.names(folder)) or []
        names = [f"{folder}/{key}" for key in listed if key not in known and digests.is_sha256(key)][:_NEWEST]
        for start in range(0, len(names), _AT_ONCE):
            yield from filter(None, _each(read, names[start : start + _AT_ONCE]))

    def _record(self, name: str) -> Record | None:
        def read() -> Record:
            record = Record.loads(self._document(name))
            if not (record and record.is_harmless and name == f"{_PUBLIC}/{key_of(record.declared)}/{record.key}"):
                raise WrongContent("it is not the record that its name says")
            return record

        return self._checked(name, f"record {Path(name).name[:12]}", read)

    def _envelope(self, name: str) -> Envelope | None:
        return self._checked(name, f"record {Path(name).name[:12]}", lambda: Envelope.loads(self._document(name)))

    def _content(self, record: Record, originals: Originals) -> list[bytes]:
        """What is written for a record. Private outputs go first, and only now, since their key costs time."""
        if privacy.is_public(record.declared):
            return [record.dumps().encode()]
        if not (closed := encryption.close_envelope(record, originals)):
            raise NoSuchObject
        envelope, key = closed
        private = _sizes(record.outputs).keys() - _sizes(privacy.public_outputs(record)).keys()
        uploads = [self._offer_private_blob(sha256, key.derived(sha256)) for sha256 in private]
        if not all(upload.result() for upload in uploads):
            raise NoSuchObject
        return [envelope.dumps()]

    def _offer_private_blob(self, sha256: str, key: Key) -> Future[bool]:
        path = self._blobs.location(sha256)
        return self._offer(self._for_blobs, _private_blob(key), lambda: key.encrypted(chunks_of(path)))

    def _offer(
        self,
        pool: ThreadPoolExecutor,
        name: str,
        content: Callable[[], Iterable[bytes]],
        after: Iterable[Future[bool]] = (),
    ) -> Future[bool]:
        def upload(replace: bool) -> bool:
            if not all(future.result() for future in after):
                return False
            if name in self._sound and not replace:
                return True
            return bool(self._writing(lambda: (not replace and self._bucket.has(name)) or self._write(name, content())))

        with self._lock:
            earlier = self._uploads.get(name)
            replace = name in self._damaged
            if earlier is None or replace or (earlier.done() and not earlier.result()):
                self._damaged.discard(name)
                self._uploads[name] = pool.submit(self._background.copy().run, upload, replace)
            return self._uploads[name]

    def _write(self, name: str, content: Iterable[bytes]) -> bool:
        pieces = compress(content)
        start = bytearray()
        for piece in pieces:
            start += piece
            if len(start) > PART:
                self._bucket.write(name, itertools.chain([bytes(start)], pieces))
                return True
        self._bucket.write(name, bytes(start))  # One request, where a stream takes three.
        return True

    def _document(self, name: str) -> bytes:
        return b"".join(decompress(self._bucket.read(name), _LONGEST_DOCUMENT))

    def _checked(self, name: str, what: str, read: Callable[[], T]) -> T | None:
        if name in self._damaged:
            return None
        try:
            found = self._reading(read)
        except WrongContent as error:
            progress.notice(f"The cache's {what} is refused, since {error}.")
            self._damaged.add(name)
            return None
        if found is not None:
            self._sound.add(name)
        return found

    def _reading(self, request: Callable[[], T]) -> T | None:
        return self._trying("reading", request)

    def _writing(self, request: Callable[[], T]) -> T | None:
        return None if self.address.read_only else self._trying("writing", request)

    def _trying(self, doing: str, request: Callable[[], T]) -> T | None:
        """After a failure the cache gets a rest, or each step would wait for it in turn."""
        if time.monotonic() < max(self._resting_until["reading"], self._resting_until[doing]):
            return None
        try:
            return request()
        except NoSuchObject:
            return None
        except BucketError as error:
            with self._lock:
                is_news = self.troubles.keys().isdisjoint({"reading", doing})
                self.troubles[doing] = str(error)
                self._resting_until[doing] = time.monotonic() + _REST_SECONDS
            if is_news:
                cost = "Work goes on without it" if doing == "reading" else "New results stay on this machine"
                progress.notice(f"The cache {self.address.url} cannot be used for {doing}: {error}. {cost}.")
            return None


@contextmanager
def connected(address: CacheAddress, blobs: Blobs) -> Iterator[Remote]:
    """What was finished is uploaded even if the command then fails, but Ctrl-C does not wait for it."""
    remote = Remote(address, blobs)
    try:
        try:
            yield remote
        except Exception:
            remote.flush()
            raise
        remote.flush()
    finally:
        remote.close()


def _each(work: Callable[[T], U], items: list[T]) -> list[U]:
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return [
            future.result() for future in [pool.submit(contextvars.copy_context().run, work, item) for item in items]
        ]


def _blob(sha256: str) -> str:
    return f"v1/blobs/{sha256[:2]}/{sha256}"


def _private_blob(key: Key) -> str:
    return f"v1/encrypted/blobs/{key.name[:2]}/{key.name}"


def _sizes(outputs: Mapping[str, Blob]) -> dict[str, int]:
    return {blob.sha256: blob.size for blob in outputs.values()}


def _name_of(record: Record) -> str:
    folder = _PUBLIC if privacy.is_public(record.declared) else _PRIVATE
    return f"{folder}/{key_of(record.declared)}/{record.key}"


def _named(name: str) -> str:
    if len(name) > 200 or not re.fullmatch(r"(\w[\w.+-]*/)*\w[\w.+-]*", name, re.ASCII):
        raise InputError(f"{name[:80]!r} cannot name a file in the cache", "Keep to letters, digits and -_./")
    return f"v1/named/{name}"
