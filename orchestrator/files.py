"""Writes and locks files so that a crash or a second process does no harm, and never replaces the user's own.

An output folder has a ledger of the files that we wrote. A command opens it with the names that it may write at the
top of the folder. From then on all that is written at or under those names is entered, and only what has been entered
is replaced or removed.

Each line of the ledger is a JSON list of a relative path and a hash. Only a file at the top has a hash, since people
edit reports, and an edited report is theirs. A folder at the top is entered if we made it.
"""

from __future__ import annotations

import fcntl
import functools
import json
import os
import re
import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO

from orchestrator import cancellation, digests
from orchestrator.errors import InputError, Location

MARK = ".orchestrator"  # In a folder that we made.
LEDGER = ".orchestrator-files"

# What editors, file browsers and other tools leave in a folder. No model means these when it lists one.
_LITTER = re.compile(
    r"\.git(ignore|attributes|keep|modules)|\.(docker|hg)ignore|\.editorconfig|\.(idea|vscode|ipynb_checkpoints)"
    r"|\.(mypy|pytest|ruff)_cache|\.DS_Store|\._.+|Thumbs\.db|desktop\.ini|\..+\.sw[a-p]|.+~|\.#.+|#.+#"
)

_Entry = tuple[str, str | None]
_open: dict[str, _Ledger] = {}  # By `prefix`.


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which takes the place of `path` only if the block finishes.

    In an output folder, it is an error if `path` is someone else's file.
    """
    make_folder(path.parent)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        yield partial
        take(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        enter(folder)
        folder.mkdir(parents=True, exist_ok=True)


def remove(path: Path) -> None:
    """Removes a file or a folder, if it is there. In an output folder, other people's files stay."""
    if path.is_dir() and not path.is_symlink():
        for inner in list(path.iterdir()):
            remove(inner)
        if not any(path.iterdir()):
            path.rmdir()
    elif not is_foreign(path):
        path.unlink(missing_ok=True)


def make_ours(folder: Path) -> None:
    """Makes a folder and marks it as one that we made. One that exists already stays the user's."""
    if not folder.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / MARK).touch()


def is_ours(folder: Path) -> bool:
    return os.access(folder / MARK, os.F_OK)


def stays_inside(name: str) -> bool:
    """Whether a name that came from elsewhere can be joined to a folder."""
    return "\0" not in name and {"", ".", ".."}.isdisjoint(name.split("/"))


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="replace", newline="")


@contextmanager
def exclusively(path: Path) -> Iterator[None]:
    """Holds a lock against other threads and processes. The kernel frees it if its holder dies."""
    from filelock import FileLock, Timeout  # It is slow to import, and a cached run takes no lock.

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path, thread_local=False)
    while True:
        try:
            lock.acquire(blocking=False)
            break
        except Timeout:
            cancellation.sleep(0.05)
    try:
        yield
    finally:
        lock.release()


def is_held(path: Path) -> bool:
    """Whether a living process is inside `exclusively(path)`."""
    from filelock import FileLock, Timeout

    try:
        with FileLock(path).acquire(blocking=False):
            return False
    except Timeout:
        return True


class _Ledger:
    """It works on names relative to its folder, as text: pathlib would take a third of a large cached run."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.prefix = str(folder).removesuffix("/") + "/"
        self.names: frozenset[str] = frozenset()
        self._file = folder / LEDGER
        self._entries: set[_Entry] = set()

    def covers(self, path: Path) -> bool:
        return _matches(self._name(path).partition("/")[0], self.names)

    def renew(self, adopted: Collection[Path]) -> None:
        """Forgets what is gone or changed, since the user may put a file of their own in its place."""
        if not (adopted or self._file.exists() or (self.folder / MARK).exists()):
            self._entries = set()  # A folder of the user's gets no ledger until we write to it.
            return
        with self._locked() as file:
            entered = _read_ledger(self.folder)
            present = [self._entry(name) for name, _ in entered if os.path.lexists(self.prefix + name)]
            self._entries = entered.intersection(present).union(self._entry(self._name(path)) for path in adopted)
            file.truncate(0)
            file.writelines(json.dumps(entry) + "\n" for entry in sorted(self._entries, key=str))

    def has(self, path: Path) -> bool:
        entry = self._entry(self._name(path))
        if entry not in self._entries and self._file.exists():
            with self._locked():  # Another process may have written it.
                self._entries |= _read_ledger(self.folder)
        return entry in self._entries

    def enter(self, path: Path, content: Path | None) -> None:
        name = self._name(path)
        entries = {self._entry(name, content)}
        top = name.partition("/")[0]
        if top != name and not os.path.lexists(self.prefix + top):
            entries.add((top, None))
        with self._locked() as file:
            file.writelines(json.dumps(entry) + "\n" for entry in entries)
            self._entries |= entries

    def _name(self, path: Path) -> str:
        return str(path).removeprefix(self.prefix)

    def _entry(self, name: str, content: Path | None = None) -> _Entry:
        if "/" in name:
            return name, None
        content = content or self.folder / name
        return name, digests.of_file(content) if content.is_file() else None

    @contextmanager
    def _locked(self) -> Iterator[IO[str]]:
        if not self.folder.is_dir():
            self.folder.mkdir(parents=True, exist_ok=True)
        with self._file.open("a", encoding="ascii") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield file


def open_ledger(folder: Path, names: Collection[str], adopted: Collection[Path] = ()) -> None:
    """`names` are globs, and one for a folder ends with a slash. `adopted` are known to be ours by other means.

    It is an error if something of the user's has one of the names.
    """
    ledger = _Ledger(folder)
    ledger = _open.setdefault(ledger.prefix, ledger)
    ledger.renew(adopted)
    ledger.names |= set(names)
    for path in sorted(folder.iterdir()):
        if _matches(path.name, frozenset(names)):
            is_expected_folder = path.is_dir() and any(fnmatchcase(f"{path.name}/", name) for name in names)
            if not is_expected_folder:
                require_ours(path)


def is_foreign(path: Path) -> bool:
    """Whether it exists where a command writes, and we did not write it."""
    ledger = _ledger_of(path)
    return ledger is not None and os.path.lexists(path) and not ledger.has(path)


def require_ours(path: Path) -> None:
    if is_foreign(path):
        raise InputError(
            "this would be replaced, and orchestrator did not write it as it is now",
            "Move it away, or choose another --out.",
            Location(path),
        )


def take(path: Path, content: Path | None = None) -> None:
    """Call it before writing `path` or making it a folder. For a file at the top, `content` is what it will hold."""
    require_ours(path)
    enter(path, content)


def enter(path: Path, content: Path | None = None) -> None:
    if ledger := _ledger_of(path):
        ledger.enter(path, content)


def visible_entries(folder: Path) -> list[Path]:
    """The entries that a model sees when it lists a folder. guest/trace/file_view.py has the same rule.

    `.git` itself is one, since programs find a project's top by it. What it holds changes with each commit.
    """
    if folder.name == ".git":
        return []
    return [path for path in others_entries(folder) if not _LITTER.fullmatch(path.name)]


def others_entries(folder: Path) -> list[Path]:
    """Those that are not our own output."""
    hidden = {MARK, LEDGER, "__pycache__", *(name for name, _ in _read_ledger(folder))}
    shown = (path for path in folder.iterdir() if path.name not in hidden and not fnmatchcase(path.name, ".*.partial"))
    return [path for path in shown if not _holds_only_ours(path)]


def _holds_only_ours(path: Path) -> bool:
    """One that has no ledger is a store or a cache."""
    if path.is_symlink() or not os.access(path / MARK, os.F_OK):
        return False
    return not (path / LEDGER).exists() or not visible_entries(path)


def _ledger_of(path: Path) -> _Ledger | None:
    """The innermost one that covers it."""
    folder = str(path)
    while "/" in folder:
        folder = folder.rpartition("/")[0]
        if (ledger := _open.get(folder + "/")) and ledger.covers(path):
            return ledger
    return None


@functools.lru_cache
def _matches(top: str, names: frozenset[str]) -> bool:
    return any(fnmatchcase(top, name.rstrip("/")) for name in names)


def _read_ledger(folder: Path) -> set[_Entry]:
    entries = set()
    with suppress(OSError):
        for line in (folder / LEDGER).read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # A line that a crash cut short.
                name, sha256 = json.loads(line)
                entries.add((str(name), sha256))
    return entries
