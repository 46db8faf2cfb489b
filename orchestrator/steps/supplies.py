"""Knows where each hash that a step names can be had, and gets it into the store only on a miss."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from orchestrator import digests, places
from orchestrator.errors import InfrastructureError
from orchestrator.imaging.recipes import Package
from orchestrator.pins.registries import Registries
from orchestrator.store.blobs import Blobs, WrongContent


class Supplies:
    def __init__(self, blobs: Blobs, registries: Registries) -> None:
        self.blobs, self._registries = blobs, registries
        self._hashes: dict[Path, str] = {}
        self._sources: dict[str, Path | Package | bytes] = {}

    def file(self, path: Path) -> str:
        if path not in self._hashes:
            self._hashes[path] = digests.of_file(path)
            self._sources[self._hashes[path]] = path
        return self._hashes[path]

    def guests(self, *names: str) -> dict[str, str]:
        """Inputs for these programs, and for the protocol that they all import."""
        return {f"guest/{name}": self.file(places.guest(name)) for name in (*names, "protocol.py")}

    def package(self, package: Package) -> str:
        self._sources[package.sha256] = package
        return package.sha256

    def packages_among(self, hashes: Iterable[str]) -> tuple[Package, ...]:
        return tuple(source for each in hashes if isinstance(source := self._sources.get(each), Package))

    def json(self, value: Any) -> str:
        return self.text(json.dumps(value, indent=1, sort_keys=True))

    def text(self, value: str) -> str:
        return self.data(value.encode())

    def data(self, data: bytes) -> str:
        self._sources[digests.of_bytes(data)] = data
        return digests.of_bytes(data)

    def provide(self, hashes: Iterable[str], purpose: str) -> None:
        """Hashes of no known source are earlier steps' outputs, which the store has already."""
        sources = {each: self._sources[each] for each in hashes if each in self._sources}
        self._registries.fetch([each for each in sources.values() if isinstance(each, Package)], purpose)
        for sha256, source in sources.items():
            if isinstance(source, Package) or self.blobs.intact(sha256):
                continue
            try:
                if isinstance(source, Path):
                    self.blobs.add_file(source, sha256)
                else:
                    self.blobs.add([source], sha256)
            except WrongContent as error:
                raise InfrastructureError(f"{source!s} changed during the run", "Run it again.") from error
