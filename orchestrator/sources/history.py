"""Each revision's commit and tree: from the lock and the mirror, from its source, or from a local checkout."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from orchestrator import digests, files, progress, urls
from orchestrator.errors import InputError, Location
from orchestrator.manifest import revisions
from orchestrator.manifest.revisions import Checkout, Ref
from orchestrator.pins.lockfile import NotLocked
from orchestrator.sources import git, refs
from orchestrator.sources.git import Mirror, Tree
from orchestrator.store.local import Store

# What may be done when something is lacking. Each allows more than the one before.
Reach = Literal["nothing", "fetch", "resolve", "update"]


@dataclass(frozen=True)
class Snapshot:
    """With uncommitted changes, `commit` is the hash that committing them on `head` at time zero would give.

    `submodules` says where each unchanged submodule's commit lies, for when a build needs it.
    """

    commit: str
    head: str | None = None
    uncommitted: tuple[str, ...] = ()
    submodules: dict[str, Path] = field(default_factory=dict)


class Checkouts:
    def __init__(self, mirror: Mirror, store: Store, left_out: Collection[Path] = ()) -> None:
        """`left_out` are files of ours, such as the lock, which would change the checkout on each run."""
        self._mirror = mirror
        self._store = store
        self._left_out = {path.resolve() for path in left_out}

    def snapshot(self, folder: Path, plain_too: bool = False) -> Snapshot:
        try:
            if (folder / ".git").exists():
                return self._of_repository(folder, whole=True)
            if plain_too:
                return self._of_folder(folder)
        except git.GitFailed as failure:
            raise InputError(
                f"the checkout {folder} cannot be read: {failure.said}", "Fix what `git status` shows there."
            ) from failure
        raise InputError(f"{folder} is no git checkout", "Name the folder that holds `.git`.")

    def copy(self, folder: Path, commit: str) -> None:
        """A commit's files without its history, which a shallow or partial clone does not have."""
        if not self._mirror.has(commit):
            tree = git.text(folder, "rev-parse", f"{commit}^{{tree}}")
            with self._mirror.writing():
                pack = git.run(folder, "pack-objects", "--quiet", "--revs", "--stdout", given=f"{tree}\n".encode())
                self._mirror.git("index-pack", "--stdin", given=pack)
            self._mirror.mark_whole(commit, tree)

    def _of_repository(self, folder: Path, whole: bool) -> Snapshot:
        """Unless `whole`, an unchanged one is not copied yet: most submodules are never needed."""
        head = git.text(folder, "rev-parse", "--verify", "HEAD")
        staged = (line.partition("\t") for line in git.text(folder, "ls-files", "--stage", "-z").split("\0"))
        links = {path: about.split()[1] for about, _, path in staged if about.startswith("160000")}
        status = git.text(
            folder, "status", "--porcelain", "-z", "--untracked-files=all", "--no-renames", "--ignore-submodules=dirty"
        )
        changed = {
            path for line in status.split("\0") if (path := line[3:].rstrip("/")) and not self._is_ours(folder, path)
        }

        inner: dict[str, Snapshot] = {}
        submodules: dict[str, Path] = {}
        for path in sorted({*links, *changed}):
            if (folder / path / ".git").exists() and not (folder / path).is_symlink():
                inner[path] = self._of_repository(folder / path, whole=False)
                submodules |= {inner[path].commit: folder / path, **inner[path].submodules}
                changed |= {path} if inner[path].uncommitted else set()
        if whole or changed:
            self.copy(folder, head)
        if not changed:
            return Snapshot(head, head, (), submodules)

        moved = {
            path: inner[path].commit if path in inner else links[path]
            for path in changed
            if path in inner or (path in links and (folder / path).is_dir())
        }
        tree = self._tree(folder, head, sorted(changed - moved.keys()), moved)
        differing = self._mirror.text("diff-tree", "-r", "-z", "--name-only", f"refs/whole/{head}", tree).split("\0")
        uncommitted = [
            name
            for path in filter(None, differing)
            for name in ([f"{path}/{inner_path}" for inner_path in inner[path].uncommitted] if path in inner else [])
            or [path]
        ]
        return Snapshot(self._commit(tree, head) if uncommitted else head, head, tuple(uncommitted), submodules)

    def _tree(self, folder: Path, head: str, paths: list[str], links: dict[str, str]) -> str:
        """It runs in the user's repository for the sake of its line-ending rules, with our index and objects."""
        with self._store.scratch() as scratch, self._mirror.writing():
            ours = {
                "GIT_INDEX_FILE": str(scratch / "index"),
                "GIT_OBJECT_DIRECTORY": str(self._mirror.folder / "objects"),
            }
            self._mirror.git("read-tree", f"refs/whole/{head}", environment=ours)
            # What is gone goes first, since a file may have taken a folder's place or the reverse.
            gone = [
                path
                for path in paths
                if not os.path.lexists(folder / path)
                or _is_folder(folder / path)
                or any((folder / parent).is_symlink() for parent in Path(path).parents[:-1])
            ]
            entries = [f"0 {'0' * 40}\t{path}" for path in gone] + [
                f"160000 {commit}\t{path}" for path, commit in links.items()
            ]
            git.run(folder, "update-index", "-z", "--index-info", given=_listed(entries), environment=ours)
            present = _listed(sorted(set(paths) - set(gone)))
            git.run(folder, "update-index", "--add", "--replace", "-z", "--stdin", given=present, environment=ours)
            return self._mirror.text("write-tree", environment=ours)

    def _of_folder(self, folder: Path) -> Snapshot:
        with self._store.scratch() as scratch, self._mirror.writing():
            ours = {
                "GIT_DIR": str(self._mirror.folder),
                "GIT_INDEX_FILE": str(scratch / "index"),
                "GIT_WORK_TREE": str(folder),
            }
            git.run(folder, "add", "--all", "--force", environment=ours)
            tree = git.text(folder, "write-tree", environment=ours)
        return Snapshot(self._commit(tree, None))

    def _commit(self, tree: str, parent: str | None) -> str:
        author = "orchestrator <> 0 +0000"
        lines = [f"tree {tree}", *([f"parent {parent}"] if parent else []), f"author {author}", f"committer {author}"]
        body = "\n".join([*lines, "", "Uncommitted changes", ""]).encode()
        commit = self._mirror.text("hash-object", "-t", "commit", "--stdin", given=body)
        if not self._mirror.has(commit):
            self._mirror.mark_whole(commit, tree)
        return commit

    def _is_ours(self, folder: Path, path: str) -> bool:
        parents = Path(path).parents[:-1]
        return folder / path in self._left_out or any(files.is_ours(folder / parent) for parent in parents)


def origin_of(folder: Path) -> str | None:
    """What the checkout's relative submodule addresses are relative to."""
    with suppress(git.GitFailed):
        return git.text(folder, "config", "--get", "remote.origin.url")
    return None


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _listed(entries: list[str]) -> bytes:
    return b"".join(os.fsencode(entry) + b"\0" for entry in entries)


class NotFetched(NotLocked):
    """The lock may well be current, but what it names is not at hand."""


class History:
    """It adds to `commits`, which is the lock's. What `reach` forbids raises NotLocked."""

    def __init__(self, store: Store, offline: bool, left_out: Collection[Path] = ()) -> None:
        self.mirror = Mirror(store, offline)
        self.commits: dict[str, str] = {}
        self.reach: Reach = "nothing"
        self._checkouts = Checkouts(self.mirror, store, left_out)
        self._snapshots: dict[Path, Snapshot] = {}
        self._trees: dict[tuple[str, str], Tree] = {}
        self._updated: set[str] = set()
        self._vouched: set[str] = set()

    def vouch(self, commit: str) -> None:
        """For a commit of a history that was fetched. Named by its hash, it then needs no line in the lock."""
        if not self.mirror.has(commit):
            self.mirror.mark_whole(commit)
        self._vouched.add(commit)

    def locked(self, name: str, resolve: Callable[[], str]) -> str:
        """The commit that the lock has under `name`. It moves only on an update."""
        before = self.commits.get(name)
        if before and (self.reach != "update" or name in self._updated):
            return before
        if self.reach in ("nothing", "fetch"):
            raise NotLocked(name)
        self.commits[name] = resolve()
        self._updated.add(name)
        if before and before != self.commits[name]:
            progress.notice(f"The lock moved {name} from {before[:12]} to {self.commits[name][:12]}.")
        return self.commits[name]

    def commit(self, name: str, revision: Ref | Checkout, source: str) -> str:
        """A checkout is taken as it is now, and is never locked."""
        if isinstance(revision, Checkout):
            return self.snapshot(revision.path).commit
        if name in self._vouched:
            return name

        def resolve() -> str:
            # `pr/1^base` is the base of the very head that `pr/1` is locked to.
            plain = dataclasses.replace(revision, steps="")
            start = self.commit(name.removesuffix(revision.steps), plain, source) if revision.steps else None
            return refs.resolve(self.mirror, refs.url_of(revision, source), revision, start)

        return self.locked(name, resolve)

    def snapshot(self, folder: Path, plain_too: bool = False) -> Snapshot:
        if folder not in self._snapshots:
            self._snapshots[folder] = self._checkouts.snapshot(folder, plain_too)
        return self._snapshots[folder]

    def tree_of(self, name: str, revision: Ref | Checkout, source: str) -> Tree:
        commit = self.commit(name, revision, source)
        if isinstance(revision, Checkout):
            return self.tree(commit, origin_of(revision.path) or str(revision.path), name)
        return self.tree(commit, refs.url_of(revision, source), name)

    def pinned(self, name: str, url: str, revision: str) -> Tree:
        """Another repository that a build needs, at the commit that the lock has for `revision`."""
        meant = revisions.parse(revision, Path(), None)
        if not isinstance(meant, Ref) or meant.url or meant.owner:
            raise InputError(f"'{revision}' is no revision of {name}", "Name a tag, branch or commit.")
        key = f"{name} {revision} {digests.of_json(urls.without_secrets(url))[:8]}"
        return self.tree(self.commit(key, meant, url), url, f"{name} {revision}")

    def tree(self, commit: str, url: str, label: str) -> Tree:
        if (commit, url) not in self._trees:
            self._obtain(url, commit, label)
            self._trees[commit, url] = Tree(self.mirror, commit, url, self._obtain)
        return self._trees[commit, url]

    def _obtain(self, url: str, commit: str, label: str) -> None:
        if self.mirror.has(commit):
            return None
        for snapshot in self._snapshots.values():
            if commit in snapshot.submodules:
                return self._checkouts.copy(snapshot.submodules[commit], commit)
        if self.reach == "nothing":
            raise NotFetched(f"tree of {label}")
        if not url:
            raise InputError(f"{label} has no address", "Add it to .gitmodules.")
        try:
            if self.mirror.fetch(url, commit, label):
                return None
        except InputError as error:
            raise InputError(f"{label} cannot be fetched: {error.message}", error.remedy) from error
        raise InputError(
            f"{label} is commit {commit}, which {url} does not have",
            "Push that commit there, or choose another revision. `orchestrator lock --update` moves a branch.",
        )


@contextmanager
def blaming(at: Location | None) -> Iterator[None]:
    """Gives a line of the manifest to the errors inside that have none."""
    try:
        yield
    except InputError as error:
        if error.at or at is None:
            raise
        raise InputError(error.message, error.remedy, at) from error
