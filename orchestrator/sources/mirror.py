"""One bare repository for every source, fork, submodule and checkout.

`refs/whole/COMMIT` is written once all of that commit's files are here, so a fetch that was cut short is
never taken for a tree. It points at the commit, or for a local checkout at its tree alone.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from orchestrator import digests, files, progress, urls
from orchestrator.errors import InfrastructureError, InputError
from orchestrator.sources import git
from orchestrator.store.local import Store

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
        return git.run(self.folder, *arguments, given=given, environment={"GIT_DIR": str(self.folder), **environment})

    def text(self, *arguments: str, given: bytes = b"", environment: Mapping[str, str] = {}) -> str:
        return os.fsdecode(self.git(*arguments, given=given, environment=environment)).rstrip("\n")

    def has(self, commit: str) -> bool:
        if commit not in self._whole and self.folder.is_dir() and self.lookup(f"refs/whole/{commit}^{{tree}}"):
            self._whole.add(commit)
        return commit in self._whole

    @property
    def consulted(self) -> set[str]:
        """The commits that it was asked for, and had."""
        return set(self._whole)

    def lookup(self, name: str) -> str | None:
        with suppress(git.GitFailed):
            return self.text("rev-parse", "--verify", "--quiet", "--end-of-options", name)
        return None

    def mark_whole(self, commit: str, tree: str | None = None) -> None:
        with self.writing():
            self.git("update-ref", f"refs/whole/{commit}", tree or commit)

    def read(self, commit: str, path: str) -> bytes | None:
        with suppress(git.GitFailed):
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
            git.run(folder, "checkout-index", "--all", environment=environment | {"GIT_DIR": str(self.folder)})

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
            except git.GitFailed:  # Some servers give out a commit only as part of a branch.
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
                    git.run(scratch, "init", "--quiet", "--bare", "--template=", "new")
                    git.run(scratch, "config", "--file", "new/config", "core.symlinks", "true")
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
        if self._offline and not git.is_local(url):
            raise InfrastructureError(
                f"{url} must be asked, and --offline forbids the network", "Run once without --offline."
            )
        try:
            yield
        except git.GitFailed as failure:
            if git.is_local(url) and "does not appear to be a git repository" in failure.said:
                raise InputError(f"{urlsplit(url).path or url} is no git repository", "Check the path.") from failure
            raise InfrastructureError(
                f"could not fetch from {url}: {failure.said}",
                "Check the network, the address and git's credentials. git's `url.<mirror>.insteadOf` names a mirror.",
            ) from failure
