"""The user's own repository. Nothing here writes to it, fetches into it, or runs its hooks or filters."""

from __future__ import annotations

import functools
import os
import re
import shutil
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from orchestrator import digests, urls
from orchestrator.sources import git

_EMPTY = "ORCHESTRATOR_EMPTY"
# A partial clone would fetch what it lacks. Older versions of git know only the second way to forbid that.
_ENVIRONMENT = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none", "GIT_LITERAL_PATHSPECS": "1", _EMPTY: ""}
_LFS_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\noid sha256:([0-9a-f]{64})\nsize (\d+)\n")
_LONGEST_POINTER = 1024
_MOST_ORIGINS = 5


@dataclass(frozen=True)
class Status:
    """`commit` is None before the first one. A folder in `untracked` or `ignored` stands for all that is in it."""

    commit: str | None
    branch: str | None
    is_modified: bool
    untracked: frozenset[Path]
    ignored: frozenset[Path]


def top_of(folder: Path) -> Path | None:
    """The top of the innermost working tree that holds the folder."""
    return next((place for place in (folder, *folder.parents) if os.access(place / ".git", os.F_OK)), None)


def is_under(path: Path, places: Collection[Path]) -> bool:
    return any(place in places for place in (path, *path.parents))


def plain_address(url: str) -> str:
    """One spelling for a repository's HTTPS and ssh addresses, without any user, password or port."""
    address = urls.without_secrets(url.strip()).lower()
    if "://" in address:
        address = re.sub(r"^[^/]*://([^/]*?)(:\d+)?/", r"\1/", address)
    else:
        address = re.sub(r"^(?:[^/:@]*@)?([^/:]*):/?", r"\1/", address)
    return address.rstrip("/").removesuffix(".git")


class Repository:
    """Its methods raise GitFailed, or InfrastructureError if there is no git."""

    def __init__(self, top: Path) -> None:
        self.top = top

    def text(self, *arguments: str, given: bytes = b"", environment: Mapping[str, str] = {}) -> str:
        return os.fsdecode(self._git(*arguments, given=given, environment=environment)).rstrip("\n")

    def status(self, places: Iterable[Path]) -> Status:
        """Of the files at or under `places`, which lie in this working tree."""
        options = ["--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames", "--ignored=matching"]
        # To look inside a submodule, git would start there again, with that repository's own filters.
        options += ["--untracked-files=normal", "--ignore-submodules=dirty"]
        entries: dict[str, list[str]] = {kind: [] for kind in "#1u?!"}
        for line in filter(None, self.text("status", *options, "--", *map(self._name, places)).split("\0")):
            entries[line[0]].append(line[2:])
        headers = dict(header.split(" ", 1) for header in entries["#"])
        return Status(
            commit=None if headers["branch.oid"] == "(initial)" else headers["branch.oid"],
            branch=None if headers["branch.head"] == "(detached)" else headers["branch.head"],
            is_modified=bool(entries["u"]) or not all(map(self._is_only_unfiltered, entries["1"])),
            untracked=frozenset(self.top / name for name in entries["?"]),
            ignored=frozenset(self.top / name for name in entries["!"]),
        )

    def address(self) -> str | None:
        """That of its `origin`. An origin on this machine is followed to its own."""
        origin = self._sources[-1]._origin
        return plain_address(origin) if origin and not git.is_local(origin) else None

    def first_commit(self) -> str | None:
        """A shallow clone does not have it, but an origin on this machine may."""
        for source in self._sources:
            with suppress(git.GitFailed):  # It has no commit yet.
                if not source.is_shallow():
                    return source.text("rev-list", "--first-parent", "--max-parents=0", "HEAD", "--")
        return None

    def is_shallow(self) -> bool:
        return self.text("rev-parse", "--is-shallow-repository") == "true"

    def commit(self, typed: str) -> str | None:
        with suppress(git.GitFailed):
            return self.text("rev-parse", "--verify", "--quiet", "--end-of-options", f"{typed}^{{commit}}")
        return None

    def commits_among(self, commits: Iterable[str]) -> set[str]:
        given = "".join(f"{commit}\n" for commit in commits).encode()
        return set(self.text("cat-file", "--batch-check=%(objectname)", given=given).splitlines())

    def tracked(self) -> set[Path]:
        """The files and submodules of its index."""
        return {self.top / name for name in self.text("ls-files", "-z").split("\0") if name}

    def extract(self, commit: str, folder: Path, index: Path, needed: Collection[Path]) -> None:
        """Writes the commit's files into a new folder. `index` is a path for git to work in.

        A submodule is filled if it holds one of the working tree's `needed` files, and it has the recorded commit.
        A file of Git LFS gets its content if the repository has that, and else stays a pointer.
        """
        folder.mkdir(parents=True, exist_ok=True)
        index.unlink(missing_ok=True)
        own = {"GIT_INDEX_FILE": str(index)}
        self.text("read-tree", "--no-recurse-submodules", commit, environment=own)
        self.text("checkout-index", "--all", f"--prefix={folder}/", environment=own)
        for entry in filter(None, self.text("ls-files", "--stage", "-z", environment=own).split("\0")):
            about, _, name = entry.partition("\t")
            mode, content, _ = about.split()
            if mode.startswith("100"):
                self._fill_pointer(folder / name)
            elif mode == "160000" and any(path.is_relative_to(self.top / name) for path in needed):
                inner = Repository(self.top / name)
                if top_of(inner.top) == inner.top and inner.commit(content):
                    inner.extract(content, folder / name, index, needed)

    def _fill_pointer(self, path: Path) -> None:
        if not self._lfs_objects or path.stat().st_size >= _LONGEST_POINTER:
            return
        if pointer := _LFS_POINTER.fullmatch(path.read_bytes()):
            sha256 = pointer[1].decode()
            with suppress(FileNotFoundError):
                shutil.copyfile(self._lfs_objects / sha256[:2] / sha256[2:4] / sha256, path)

    @functools.cached_property
    def _lfs_objects(self) -> Path | None:
        folder = self.top / self.text("rev-parse", "--git-common-dir") / self._settings.get("lfs.storage", "lfs")
        return folder / "objects" if (folder / "objects").is_dir() else None

    def _is_only_unfiltered(self, entry: str) -> bool:
        """With its filter off, a file of Git LFS that git reads again differs from its pointer, as in a new clone."""
        change, _, _, staged_mode, mode, _, staged, name = entry.split(" ", 7)
        if change != ".M" or mode != staged_mode or not mode.startswith("100") or "lfs" not in self._filters:
            return False
        if int(self.text("cat-file", "-s", staged)) >= _LONGEST_POINTER:
            return False
        pointer = _LFS_POINTER.fullmatch(self._git("cat-file", "blob", staged))
        if not pointer or (self.top / name).stat().st_size != int(pointer[2]):
            return False
        return digests.of_file(self.top / name) == pointer[1].decode()

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self.top))

    def _git(self, *arguments: str, given: bytes = b"", environment: Mapping[str, str] = {}) -> bytes:
        keys = ("clean", "smudge", "process", "required")
        unfiltered = [f"--config-env=filter.{name}.{key}={_EMPTY}" for name in self._filters for key in keys]
        return git.run(self.top, *unfiltered, *arguments, given=given, environment={**_ENVIRONMENT, **environment})

    @functools.cached_property
    def _settings(self) -> dict[str, str]:
        lines = git.text(self.top, "config", "--list", "-z").split("\0")
        return {key: value for key, _, value in (line.partition("\n") for line in lines)}

    @functools.cached_property
    def _filters(self) -> set[str]:
        return {found[1] for key in self._settings if (found := re.fullmatch(r"filter\.(.+)\.\w+", key))}

    @property
    def _origin(self) -> str | None:
        """Without a remote named `origin`, the first."""
        others = (url for key, url in self._settings.items() if re.fullmatch(r"remote\..+\.url", key))
        return self._settings.get("remote.origin.url") or next(others, None)

    @functools.cached_property
    def _sources(self) -> list[Repository]:
        """This one, and those on this machine that it was cloned from in turn."""
        found = [self]
        while len(found) < _MOST_ORIGINS and (origin := found[-1]._origin) and git.is_local(origin):
            folder = found[-1].top / (unquote(origin[7:]) if origin.startswith("file://") else origin)
            if not (os.access(folder / ".git", os.F_OK) or os.access(folder / "HEAD", os.F_OK)):
                break
            found.append(Repository(folder))
        return found
