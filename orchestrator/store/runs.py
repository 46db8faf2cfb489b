"""The runs that are remembered, in the store and in the shared cache. A project is known by its key.

history/PROJECT/TIME-ID              a run, compressed. It is written once, whole, and never collected
history/PROJECT/unsent-CACHE/TIME-ID what that cache is to get of the run, until it has it
history/keys/PATH/KEY                the manifest at that path has had this key
v1/named/history/NAME/TIME-ID        in the shared cache, encrypted. The project's key gives NAME

Each run has a name of its own, so writers need no lock.
"""

from __future__ import annotations

import platform
import re
import secrets
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import zstandard

from orchestrator import digests, files, progress
from orchestrator.store.blobs import WrongContent
from orchestrator.store.local import Problem, Store

if TYPE_CHECKING:
    from orchestrator.store.encryption import Key
    from orchestrator.store.remote import Remote

ID_LENGTH = 12
_NAME = re.compile(rf"\d{{8}}T\d{{12}}-[0-9a-f]{{{ID_LENGTH}}}")
_LONGEST = 256 << 20
_BY_PATH = "path-"


def key_of_repository(repository: str, manifest: str) -> str:
    """`manifest` is relative to the repository's top."""
    return "repository-" + digests.of_json(["history", repository, manifest])


def key_of_path(manifest: Path) -> str:
    return _BY_PATH + digests.of_json(["history", str(manifest)])


def note_key(store: Store, manifest: Path, key: str) -> None:
    folder = _keys_folder(store, manifest)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / key).touch()


def noted_keys(store: Store, manifest: Path) -> list[str]:
    return sorted(path.name for path in _keys_folder(store, manifest).glob("*"))


def _keys_folder(store: Store, manifest: Path) -> Path:
    return store.folder / "history/keys" / digests.of_bytes(bytes(manifest))


def new_name(time: datetime) -> str:
    """Names sort by time."""
    return f"{time:%Y%m%dT%H%M%S%f}-{secrets.token_hex(ID_LENGTH // 2)}"


def id_of(name: str) -> str:
    return name[-ID_LENGTH:]


def read(path: Path) -> bytes | None:
    """None if it is damaged."""
    with suppress(zstandard.ZstdError):
        packed = path.read_bytes()
        if 0 <= zstandard.frame_content_size(packed) <= _LONGEST:
            return zstandard.decompress(packed)
    return None


def everywhere(store: Store) -> list[Path]:
    """The runs of all projects."""
    return [path for path in store.folder.glob("history/*/*") if _NAME.fullmatch(path.name)]


def find_problems(store: Store) -> list[Problem]:
    return [Problem(path, "this run of the history is damaged") for path in everywhere(store) if read(path) is None]


class ProjectRuns:
    def __init__(self, store: Store, key: str) -> None:
        self._remote = store.remote
        self._key = key
        self._folder = store.folder / "history" / digests.of_json(key)

    @property
    def is_shared(self) -> bool:
        """Whether new runs go to a cache."""
        return bool(self._remote and not self._remote.address.read_only)

    def names(self) -> list[str]:
        return [path.name for path in _runs_in(self._folder)]

    def add(self, name: str, content: bytes, shareable: bytes | None = None) -> None:
        """`send` gives the `shareable` form to the cache that is in use now, and to no other."""
        if shareable and self._remote:
            _write(self._unsent(self._remote) / name, shareable)
        _write(self._folder / name, content)

    def send(self) -> None:
        """Also the runs that an earlier command could not send, since the cache was down or the command was killed."""
        if not ((remote := self._remote) and self.is_shared):
            return
        key = self._shared_key()
        for path in _runs_in(self._unsent(remote)):
            with suppress(FileNotFoundError):  # Another process has sent it.
                content = read(path)
                if content and not remote.keep(f"history/{key.name}/{path.name}", b"".join(key.encrypted([content]))):
                    return
                path.unlink()

    def shared_names(self) -> list[str]:
        """Those that the cache has. If it cannot be read, its `troubles` say so."""
        listed = self._remote.kept(f"history/{self._shared_key().name}") if self._remote else []
        return [name for name in listed if _NAME.fullmatch(name)]

    def fetch(self, names: Collection[str]) -> None:
        """Copies them from the cache into the store."""
        if not (self._remote and names):
            return
        key = self._shared_key()
        with progress.activity("fetch the history"):
            found = self._remote.fetch_all([f"history/{key.name}/{name}" for name in names])
            for name, encrypted in zip(names, found, strict=True):
                try:
                    if encrypted:
                        _write(self._folder / name, b"".join(key.decrypted([encrypted], _LONGEST)))
                except WrongContent as error:
                    progress.notice(f"The cache's run {id_of(name)} is refused, since {error}.")

    def path(self, name: str) -> Path:
        return self._folder / name

    def _unsent(self, remote: Remote) -> Path:
        return self._folder / f"unsent-{digests.of_json(remote.address.url)[:16]}"

    def _shared_key(self) -> Key:
        """On another machine, the same path may hold another project."""
        from orchestrator.store.encryption import Key

        return Key(self._key.encode()).derived(platform.node() if self._key.startswith(_BY_PATH) else "")


def _runs_in(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*") if _NAME.fullmatch(path.name)]


def _write(path: Path, content: bytes) -> None:
    with files.replacing(path) as partial:
        partial.write_bytes(zstandard.ZstdCompressor(write_checksum=True).compress(content))
