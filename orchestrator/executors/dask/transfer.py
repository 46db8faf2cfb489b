"""Gets files to a worker and back. Each is checked by its hash on arrival.

Public files go through the shared cache. What that cannot carry goes through the scheduler, so a cache that fails costs
time. Samples, outputs and the user's own files always go that way, since the cache is for others to read.
"""

from __future__ import annotations

import dataclasses
import os
import secrets
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator import digests, files
from orchestrator.errors import InfrastructureError
from orchestrator.executors.dask.session import WorkerSession
from orchestrator.executors.dask.workers import Worker
from orchestrator.graph.model_folder import ModelFolder
from orchestrator.sources import git
from orchestrator.sources.git import Mirror
from orchestrator.store import privacy, records
from orchestrator.store.blobs import Blob, WrongContent, chunks_of
from orchestrator.store.local import Store

_CHUNK = 8 << 20
LEFT_BEHIND = ".git, virtual environments, output folders and unreadable files"


@dataclass(frozen=True)
class Folder:
    """A copy of a ModelFolder: each file's hash and whether it is a program, and each link's target.

    The `withheld` files, hidden ones and keys, have only their size and mode there until a step is seen to read them.
    """

    folders: tuple[str, ...]
    files: Mapping[str, tuple[str, bool]]
    links: Mapping[str, str]
    withheld: Mapping[str, tuple[int, int]]
    visible: tuple[str, ...] | None

    @property
    def key(self) -> str:
        return digests.of_json(dataclasses.asdict(self))


def send(worker: Worker, store: Store, hashes: Collection[str]) -> None:
    """Afterwards its store has these public blobs of ours."""
    lacking = worker.call(_lacking, [*hashes], True) if hashes else []
    if lacking and store.remote:
        for upload in [store.remote.offer_blob(sha256) for sha256 in lacking]:
            upload.result()
        lacking = worker.call(_lacking, lacking, True)
    _upload(worker, {sha256: store.blobs.path(sha256) for sha256 in lacking})


def send_files(worker: Worker, paths: Mapping[str, Path]) -> None:
    """By hash, and never through the cache."""
    _upload(worker, {sha256: paths[sha256] for sha256 in worker.call(_lacking, [*paths], False)})


def send_privately(worker: Worker, store: Store, hashes: Collection[str]) -> None:
    send_files(worker, {sha256: store.blobs.path(sha256) for sha256 in hashes})


def fetch(worker: Worker, store: Store, blobs: Iterable[Blob], public: Iterable[Blob] = ()) -> None:
    """Afterwards our store has these blobs of the worker's. The cache is asked only for those that are `public`."""
    store.obtain({blob.sha256: blob.size for blob in public})
    lacking = [blob for blob in set(blobs) if not store.blobs.intact(blob.sha256)]
    try:
        for batch in _batches(blob for blob in lacking if blob.size <= _CHUNK):
            for sha256, content in zip(batch, worker.call(_contents, batch), strict=True):
                store.blobs.add([content], sha256)
        for blob in lacking:
            if blob.size > _CHUNK:
                store.blobs.add(download(worker, blob.sha256, blob.size), blob.sha256)
    except WrongContent as error:
        raise InfrastructureError(f"a file from worker {worker.name} is damaged", "Run it again.") from error


def download(worker: Worker, sha256: str, size: int) -> Iterator[bytes]:
    return (worker.call(_read_chunk, sha256, start) for start in range(0, size, _CHUNK))


def has_commit(session: WorkerSession, commit: str) -> bool:
    return Mirror(session.store).has(commit)


def packed(store: Store, commit: str) -> tuple[str, str]:
    """A commit's files as a blob, and their tree. So a worker needs no git credentials, and sees uncommitted work."""
    with store.scratch() as scratch:
        tree, pack = git.write_pack(Mirror(store), commit, scratch)
        return store.blobs.add_file(pack).sha256, tree


def unpack(session: WorkerSession, commit: str, pack: str, tree: str) -> None:
    git.add_pack(Mirror(session.store), commit, tree, session.store.blobs.path(pack))


def folder_of(tree: ModelFolder, needed: Collection[str]) -> Folder:
    """A folder that is left behind stays as an empty one, so that its parent's listing is the same.

    A hidden file that is `needed` brings the others of its hidden folder, which may be a data set, but no key.
    """
    folders = []
    found = {}
    links = {}
    withheld = {}
    allowed = {None, *map(privacy.hidden_part, needed)}
    pending = [*tree.visible] if tree.visible is not None else _entries(tree.root, "")
    while pending:
        path = tree.root / (name := pending.pop())
        try:
            status = path.lstat() if tree.visible is None else path.stat()
            mode = status.st_mode
            if stat.S_ISLNK(mode):
                links[name] = str(path.readlink())
            elif stat.S_ISREG(mode):
                if name in needed or (privacy.hidden_part(name) in allowed and not privacy.is_key(path)):
                    found[name] = digests.of_file(path), bool(mode & stat.S_IXUSR)
                else:
                    withheld[name] = status.st_size, stat.S_IMODE(mode)
            elif stat.S_ISDIR(mode):
                folders.append(name)
                is_left = path.name == ".git" or (path / "pyvenv.cfg").is_file()
                pending += [] if is_left else _entries(path, f"{name}/")
        except (PermissionError, FileNotFoundError):
            continue
    return Folder(tuple(sorted(folders)), found, links, withheld, tree.visible)


def missed(tree: ModelFolder, folder: Folder, reads: Mapping[str, str]) -> set[str]:
    """The withheld files that a step read, by any link."""
    places = {os.path.realpath(tree.root / name) for name in records.files_in(reads)}
    return {name for name in folder.withheld if os.path.realpath(tree.root / name) in places}


def lay_out(session: WorkerSession, folder: Folder) -> ModelFolder:
    """Once for all the steps of a session, which can then share a warm container."""
    root = session.scratch / "models" / folder.key
    with files.exclusively(root.with_suffix(".lock")):
        if not root.exists():
            (partial := root.with_suffix(f".{secrets.token_hex(4)}")).mkdir()
            for name in folder.folders:
                (partial / name).mkdir(parents=True, exist_ok=True)
            for name, (sha256, is_program) in folder.files.items():
                session.store.blobs.copy(sha256, partial / name, is_program)
            for name, (size, mode) in folder.withheld.items():
                (partial / name).parent.mkdir(parents=True, exist_ok=True)
                (partial / name).touch()
                os.truncate(partial / name, size)
                (partial / name).chmod(mode)
            for name, target in folder.links.items():
                (partial / name).symlink_to(target)
            partial.rename(root)
    return ModelFolder(root, folder.visible)


def _entries(folder: Path, prefix: str) -> list[str]:
    return [prefix + path.name for path in files.others_entries(folder)]


def _upload(worker: Worker, paths: Mapping[str, Path]) -> None:
    """Small files share a chunk, and a large one takes several."""
    delivery = secrets.token_hex(8)
    room = _CHUNK
    chunk: list[tuple[str, bytes | None]] = []
    for sha256, piece in _pieces(paths):
        chunk.append((sha256, piece))
        if (room := room - len(piece or b"")) <= 0:
            worker.call(_accept, delivery, chunk)
            chunk = []
            room = _CHUNK
    if chunk:
        worker.call(_accept, delivery, chunk)


def _pieces(paths: Mapping[str, Path]) -> Iterable[tuple[str, bytes | None]]:
    """None ends a file."""
    for sha256, path in paths.items():
        yield from ((sha256, piece) for piece in chunks_of(path))
        yield sha256, None


def _batches(blobs: Iterable[Blob]) -> Iterator[list[str]]:
    """An evaluation set is thousands of small files, too many for a call each."""
    batch = []
    size = 0
    for blob in blobs:
        batch.append(blob.sha256)
        size += blob.size
        if size >= _CHUNK:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch


def _contents(session: WorkerSession, hashes: Sequence[str]) -> list[bytes]:
    return [session.store.blobs.path(sha256).read_bytes() for sha256 in hashes]


def _lacking(session: WorkerSession, hashes: Sequence[str], ask_the_cache: bool) -> list[str]:
    if ask_the_cache:
        session.store.obtain(dict.fromkeys(hashes))
    return [sha256 for sha256 in hashes if not session.store.blobs.intact(sha256)]


def _accept(session: WorkerSession, delivery: str, chunk: Sequence[tuple[str, bytes | None]]) -> None:
    for sha256, piece in chunk:
        with (path := session.scratch / f"{delivery}-{sha256}").open("ab") as file:
            file.write(piece or b"")
        if piece is None:
            try:
                session.store.blobs.add_file(path, sha256)
            except WrongContent as error:
                raise InfrastructureError("a file changed while it was being sent", "Run it again.") from error
            finally:
                path.unlink()


def _read_chunk(session: WorkerSession, sha256: str, start: int) -> bytes:
    with session.store.blobs.path(sha256).open("rb") as file:
        return os.pread(file.fileno(), _CHUNK, start)
