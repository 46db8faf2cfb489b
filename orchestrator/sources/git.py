"""Runs the host's git, with the user's credentials, proxies and `insteadOf` mirrors, on one bare repository.

That mirror holds every source, fork, submodule and checkout. `refs/whole/COMMIT` is written once all of a commit's
files are in it, so a fetch that was cut short is never taken for a tree. It points at the commit, or for a local
checkout at its tree alone.
"""

from __future__ import annotations

import functools
import os
import posixpath
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import urlsplit

from orchestrator import cancellation, digests, files, progress, urls
from orchestrator.errors import InfrastructureError, InputError
from orchestrator.store.local import Store
from orchestrator.urls import without_secrets

# A hook or `git bisect run` sets these, and they would point our commands at the user's repository.
_REPOSITORY = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|PREFIX|(ALTERNATE_)?OBJECT_DIRECTOR(Y|IES)|SHALLOW_FILE)"
)
_QUIET = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_REPLACE_OBJECTS": "1", "LC_ALL": "C"}
_SETTINGS = (
    *("core.fsmonitor=false", "core.splitIndex=false", "core.untrackedCache=false", "core.hooksPath=/dev/null"),
    *("core.sparseCheckout=false", "gc.auto=0", "maintenance.auto=false"),
)

# Given an address, a commit and a label, makes sure that the mirror has that commit.
Obtain = Callable[[str, str, str], None]


class GitFailed(InfrastructureError):
    def __init__(self, command: str, stderr: str) -> None:
        lines = [line for line in stderr.splitlines() if line.strip()]
        first = next((line for line in lines if line.startswith(("fatal:", "error:"))), "".join(lines[-1:]))
        self.said = without_secrets(re.sub(r"^(fatal|error): ", "", first).strip())
        super().__init__(
            f"git {command} failed: {self.said}", "Check the disk. The store's `git` folder may be deleted."
        )


def run(folder: Path, *arguments: str, given: bytes = b"", environment: Mapping[str, str] = {}) -> bytes:
    """The standard output of a git command. Callers put `--` before anything that a user typed."""
    inherited = {name: value for name, value in os.environ.items() if not _REPOSITORY.fullmatch(name)}
    command = ["git", "-C", str(folder), *(part for setting in _SETTINGS for part in ("-c", setting)), *arguments]
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, env={**inherited, **_QUIET, **environment}
        )
    except FileNotFoundError:
        raise InfrastructureError("git is not installed", "Install it: work from source needs it.") from None
    with process, cancellation.stopped_by(process.terminate):
        output, said = process.communicate(given)
    if process.returncode:
        raise GitFailed(next(word for word in arguments if not word.startswith("-")), said.decode(errors="replace"))
    return output


def text(folder: Path, *arguments: str, given: bytes = b"", environment: Mapping[str, str] = {}) -> str:
    return os.fsdecode(run(folder, *arguments, given=given, environment=environment)).rstrip("\n")


def is_local(url: str) -> bool:
    """By git's own rule, a colon before the first slash makes an address remote."""
    return url.startswith("file://") or ":" not in url.partition("/")[0]


_ALL_HISTORY = "--depth=2147483647"
# Whatever the tree's own attributes and the user's settings say, a file comes out as the bytes that went in.
_ATTRIBUTES = "* -text -eol -ident -filter -working-tree-encoding\n"


class Mirror:
    """Only methods that take a `url` reach outside it."""

    def __init__(self, store: Store, offline: bool = False) -> None:
        self.folder = store.folder / "git"
        self._store = store
        self._offline = offline
        self._whole: set[str] = set()

    def git(self, *arguments: str, given: bytes = b"", environment: Mapping[str, str] = {}) -> bytes:
        return run(self.folder, *arguments, given=given, environment={"GIT_DIR": str(self.folder), **environment})

    def text(self, *arguments: str, given: bytes = b"", environment: Mapping[str, str] = {}) -> str:
        return os.fsdecode(self.git(*arguments, given=given, environment=environment)).rstrip("\n")

    def has(self, commit: str) -> bool:
        """Asking counts as a use, by which `store gc` keeps the commit."""
        if commit not in self._whole and self.folder.is_dir() and self.lookup(f"refs/whole/{commit}^{{tree}}"):
            self._whole.add(commit)
            with suppress(OSError):
                os.utime(self.folder / "refs/whole" / commit)
        return commit in self._whole

    @property
    def consulted(self) -> set[str]:
        """The commits that it was asked for, and had."""
        return set(self._whole)

    def lookup(self, name: str) -> str | None:
        with suppress(GitFailed):
            return self.text("rev-parse", "--verify", "--quiet", "--end-of-options", name)
        return None

    def mark_whole(self, commit: str, tree: str | None = None) -> None:
        with self.writing():
            self.git("update-ref", f"refs/whole/{commit}", tree or commit)

    def read(self, commit: str, path: str) -> bytes | None:
        with suppress(GitFailed):
            return self.git("cat-file", "blob", f"refs/whole/{commit}:{path}")
        return None

    def gitlinks(self, treeish: str) -> dict[str, str]:
        """Each submodule's path, with the commit that is recorded for it."""
        entries = (line.partition("\t") for line in self.text("ls-tree", "-r", "-d", "-z", treeish).split("\0"))
        return {path: about.split()[2] for about, _, path in entries if about.startswith("160000")}

    def extract(self, commit: str, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        with self._store.scratch() as scratch:
            environment = {"GIT_INDEX_FILE": str(scratch / "index"), "GIT_WORK_TREE": str(folder)}
            self.git("read-tree", f"refs/whole/{commit}", environment=environment)
            run(folder, "checkout-index", "--all", environment=environment | {"GIT_DIR": str(self.folder)})

    def refs(self, url: str, *patterns: str) -> dict[str, str]:
        """What the source's refs point at now. A tag gives its commit."""
        with self.writing(), self._reaching(url):
            lines = self.text("ls-remote", "--", url, *patterns).splitlines()
        found = {name: commit for commit, _, name in (line.partition("\t") for line in lines)}
        return {name: found.get(f"{name}^{{}}", commit) for name, commit in found.items() if not name.endswith("^{}")}

    def fetch(self, url: str, commit: str, label: str) -> bool:
        """One commit, without its history. False if the source answers and does not have it."""
        if self.has(commit):
            return True
        with self.writing(), self._reaching(url), progress.activity(f"fetch {label}"):
            try:
                self._fetch(url, "--depth=1", [f"+{commit}:refs/fetched/{commit}"])
            except GitFailed:  # Some servers give out a commit only as part of a branch.
                self._fetch(url, _ALL_HISTORY, self._refspecs(url, ["refs/heads/*", "refs/tags/*"]))
        if self.lookup(f"{commit}^{{commit}}") != commit:
            return False
        self.mark_whole(commit)
        return True

    def fetch_history(self, url: str, wanted: Sequence[str]) -> str:
        """`wanted` holds commits, refs or globs. Returns a glob of all the refs that we keep of this source."""
        with self.writing(), self._reaching(url), progress.activity(f"fetch the history of {url}"):
            self._fetch(url, _ALL_HISTORY, self._refspecs(url, wanted))
        return f"{self._namespace(url)}/*"

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._store.working_on("git"):
            if not self.folder.is_dir():
                with self._store.scratch() as scratch:
                    as_files = {"GIT_DEFAULT_REF_FORMAT": "files"}  # A ref's file holds the time of its last use.
                    run(scratch, "init", "--quiet", "--bare", "--template=", "new", environment=as_files)
                    run(scratch, "config", "--file", "new/config", "core.symlinks", "true")
                    files.write_text(scratch / "new/info/attributes", _ATTRIBUTES)
                    (scratch / "new").rename(self.folder)
            for stale in (*self.folder.glob("*.lock"), *self.folder.glob("refs/**/*.lock")):  # Left by a killed git.
                stale.unlink()
            yield

    def _fetch(self, url: str, depth: str, refspecs: Sequence[str]) -> None:
        # FETCH_HEAD would keep the address, with any token in its query.
        options = ("--quiet", "--keep", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head")
        self.git("fetch", *options, depth, "--", url, *refspecs)

    def _namespace(self, url: str) -> str:
        return f"refs/sources/{digests.of_json(urls.without_secrets(url))[:16]}"

    def _refspecs(self, url: str, wanted: Sequence[str]) -> list[str]:
        return [f"+{refname}:{self._namespace(url)}/{refname.removeprefix('refs/')}" for refname in wanted]

    @contextmanager
    def _reaching(self, url: str) -> Iterator[None]:
        if self._offline and not is_local(url):
            raise InfrastructureError(
                f"{url} must be asked, and --offline forbids the network", "Run once without --offline."
            )
        try:
            yield
        except GitFailed as failure:
            if is_local(url) and "does not appear to be a git repository" in failure.said:
                raise InputError(f"{urlsplit(url).path or url} is no git repository", "Check the path.") from failure
            raise InfrastructureError(
                f"could not fetch from {url}: {failure.said}",
                "Check the network, the address and git's credentials. git's `url.<mirror>.insteadOf` names a mirror.",
            ) from failure


def write_pack(mirror: Mirror, commit: str, folder: Path) -> tuple[str, Path]:
    """Its tree, and the pack, which has no history."""
    tree = mirror.text("rev-parse", "--verify", f"refs/whole/{commit}^{{tree}}")
    # With one thread, the same files make the same pack.
    name = mirror.text("pack-objects", "-q", "--revs", "--threads=1", f"{folder}/files", given=f"{tree}\n".encode())
    return tree, folder / f"files-{name}.pack"


def add_pack(mirror: Mirror, commit: str, tree: str, pack: Path) -> None:
    if mirror.has(commit):
        return
    with mirror.writing():
        with files.replacing(place := mirror.folder / f"objects/pack/pack-{pack.name[:40]}.pack") as partial:
            shutil.copyfile(pack, partial)
        mirror.git("index-pack", str(place))
        mirror.git("rev-list", "--objects", "--quiet", tree)  # It fails if a file is missing.
    mirror.mark_whole(commit, tree)


class Tree:
    def __init__(self, mirror: Mirror, commit: str, url: str, obtain: Obtain) -> None:
        self.commit = commit
        self.url = url
        self._mirror = mirror
        self._obtain = obtain
        self._texts: dict[str, str | None] = {}
        self._submodules: dict[str, Tree] = {}

    def text(self, path: str) -> str | None:
        if path not in self._texts:
            data = self._mirror.read(self.commit, path)
            self._texts[path] = data if data is None else data.decode("utf-8-sig", "replace").replace("\r\n", "\n")
        return self._texts[path]

    @property
    def consulted(self) -> set[str]:
        """The files that have been asked for so far, such as those that hold its pins."""
        return set(self._texts)

    @functools.cached_property
    def links(self) -> dict[str, str]:
        """The commit that is recorded for each submodule."""
        return self._mirror.gitlinks(f"refs/whole/{self.commit}")

    def submodule(self, path: str) -> Tree:
        """At its recorded commit. git names content by hash, so that is all that it can be."""
        if path not in self._submodules:
            url = self.url_of(path) or ""
            self._obtain(url, self.links[path], f"submodule {path}")
            self._submodules[path] = Tree(self._mirror, self.links[path], url, self._obtain)
        return self._submodules[path]

    def submodules(self, patterns: Iterable[str]) -> Iterator[tuple[str, Tree]]:
        """Those that match. A pattern that ends in `/**` also takes the submodules inside its matches."""
        patterns = list(patterns)
        for path in sorted(self.links):
            if matches := [pattern for pattern in patterns if fnmatchcase(path, pattern.removesuffix("/**"))]:
                yield path, (inner := self.submodule(path))
                if any(pattern.endswith("/**") for pattern in matches):
                    yield from ((f"{path}/{name}", tree) for name, tree in inner.submodules(["*/**"]))

    def url_of(self, path: str) -> str | None:
        return beside(self.url, url, f"submodule {path}") if (url := self._urls.get(path)) else None

    @functools.cached_property
    def _urls(self) -> dict[str, str]:
        try:
            listing = self._mirror.text("config", "--blob", f"refs/whole/{self.commit}:.gitmodules", "--list", "-z")
        except GitFailed:
            return {}
        settings = {key: value for key, _, value in (line.partition("\n") for line in listing.split("\0"))}
        paths = {key.removesuffix(".path"): value for key, value in settings.items() if key.endswith(".path")}
        return {path.rstrip("/"): settings[f"{name}.url"] for name, path in paths.items() if f"{name}.url" in settings}


def beside(own: str, url: str, what: str) -> str:
    """An address that the repository at `own` gives, which may be relative to it."""
    if url.startswith(("./", "../")):
        start = re.match(r"\w+://[^/]*|[^/]*:|", own)
        assert start
        return start[0] + posixpath.normpath(f"{own[start.end() :]}/{url}")
    # As git does: a repository from elsewhere must not reach into this host's own.
    if re.match(r"-|\w+::", url) or (is_local(url) and not is_local(own)):
        raise InputError(f"{what} has the address {url!r}, which is not followed", "Fix the file that names it.")
    return url
