"""The record of one finished step, and its form on disk."""

from __future__ import annotations

import dataclasses
import functools
import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from orchestrator import digests, files
from orchestrator.store.blobs import Blob

_CONTENT = re.compile(r"content ([0-9a-f]{64})")
_LISTING = re.compile(r"listing ([0-9a-f]{64})")


@dataclass(frozen=True, kw_only=True)
class Record:
    """`declared` is what was known before the step ran; `reads` is what it was then seen to read."""

    kind: str
    label: str
    declared: Mapping[str, Any]
    reads: Mapping[str, str] = field(default_factory=dict)
    outputs: Mapping[str, Blob] = field(default_factory=dict)
    needs: tuple[str, ...] = ()  # Downloads to keep for as long as this record is.
    seconds: float = 0
    created: float = field(default_factory=time.time)

    @functools.cached_property
    def key(self) -> str:
        return key_of(self.declared, self.reads)

    @property
    def files(self) -> dict[str, str]:
        return files_in(self.reads)

    @property
    def is_harmless(self) -> bool:
        """For one from another machine: its outputs' names and hashes become paths here."""
        blobs = self.outputs.values()
        return (
            all(isinstance(value, dict) for value in (self.declared, self.reads))
            and all(isinstance(value, str) for value in (self.kind, self.label, *self.reads.values()))
            and all(isinstance(value, int | float) for value in (self.seconds, self.created, *(b.size for b in blobs)))
            and all(map(digests.is_sha256, (*self.needs, *(blob.sha256 for blob in blobs))))
            and all(map(files.stays_inside, self.outputs))
        )

    def dumps(self) -> str:
        body = dataclasses.asdict(self)
        return json.dumps({"checksum": digests.of_json(body), "record": body}, indent=1)

    @classmethod
    def loads(cls, data: bytes) -> Record | None:
        """None if any byte of it was changed."""
        try:
            document = json.loads(data)
            body = document["record"]
            if document["checksum"] != digests.of_json(body):
                return None
            outputs = {name: Blob(**blob) for name, blob in body["outputs"].items()}
            return cls(**body | {"outputs": outputs, "needs": tuple(body["needs"])})
        except (ValueError, KeyError, TypeError, AttributeError):
            return None


def key_of(declared: Mapping[str, Any], reads: Mapping[str, str] | None = None) -> str:
    """With no reads, this is also the first-level key, under which a step's candidates are filed."""
    return digests.of_json([declared, reads] if reads else declared)


def listings_in(reads: Mapping[str, str]) -> dict[str, str]:
    """The SHA-256 of the listing of each of the user's folders that a step listed. The store may have it as a blob."""
    found = {name: _LISTING.match(state) for name, state in reads.items() if not name.startswith("/")}
    return {name: listing[1] for name, listing in found.items() if listing}


def files_in(reads: Mapping[str, str]) -> dict[str, str]:
    """The SHA-256 of each of the user's files whose content a step read."""
    found = {name: _CONTENT.search(state) for name, state in sorted(reads.items()) if not name.startswith("/")}
    return {name: content[1] for name, content in found.items() if content}
