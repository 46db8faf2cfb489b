"""The files and submodules of one commit."""

from __future__ import annotations

import functools
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase

from orchestrator.errors import InputError
from orchestrator.sources import git
from orchestrator.sources.mirror import Mirror

# Given an address, a commit and a label, makes sure that the mirror has that commit.
Obtain = Callable[[str, str, str], None]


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
        except git.GitFailed:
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
    if re.match(r"-|\w+::", url) or (git.is_local(url) and not git.is_local(own)):
        raise InputError(f"{what} has the address {url!r}, which is not followed", "Fix the file that names it.")
    return url
