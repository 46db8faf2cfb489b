"""AES-SIV over streams. The same key and content give the same bytes, so writers may race."""

from __future__ import annotations

import hmac
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from orchestrator.store import compression
from orchestrator.store.blobs import WrongContent

_CHUNK, _TAG = 1 << 20, 16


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
        for position, piece in _pieces(compression.packed(chunks), _CHUNK):
            yield cipher.encrypt(piece, [position])

    def decrypted(self, chunks: Iterable[bytes], limit: int | None) -> Iterator[bytes]:
        """A stream that is cut short may just end, so the caller must check what it got."""
        cipher = self._cipher()
        pieces = (cipher.decrypt(piece, [position]) for position, piece in _pieces(chunks, _CHUNK + _TAG))
        try:
            yield from compression.unpacked(pieces, limit)
        except (InvalidTag, ValueError):
            raise WrongContent("it cannot be decrypted") from None

    def _cipher(self) -> AESSIV:
        return AESSIV(hmac.digest(self.secret, b"cipher", "sha512"))


def _pieces(chunks: Iterable[bytes], size: int) -> Iterator[tuple[bytes, bytes]]:
    file = compression.as_file(chunks)
    for position in itertools.count():
        if not (piece := file.read(size)):
            return
        yield position.to_bytes(8), piece
