"""The whole history of some commits: who descends from whom, and what each one changed."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

from orchestrator.errors import InfrastructureError, InputError
from orchestrator.sources import git
from orchestrator.sources.mirror import Mirror

# Fetching a commit by itself marks it as a root, even if its parents are here. This looks past such marks.
_UNCUT = {"GIT_SHALLOW_FILE": os.devnull}


@dataclass(frozen=True)
class Described:
    title: str
    author: str
    date: str


class Lineage:
    """`tips` gives each commit's address. A history is fetched once, and needs no network afterwards."""

    def __init__(self, mirror: Mirror, tips: Mapping[str, str]) -> None:
        self._mirror = mirror
        self._tips = list(tips)
        self._view: Mapping[str, str] = _UNCUT
        for commit, url in tips.items():
            if not mirror.lookup(f"refs/history/{commit}"):
                self._fetch(commit, url)

    def parents(self) -> dict[str, tuple[str, ...]]:
        """Each commit comes after its parents."""
        lines = self._text("rev-list", "--parents", "--topo-order", "--reverse", *self._tips, "--").splitlines()
        return {commit: tuple(parents) for commit, *parents in map(str.split, lines)}

    def describe(self, commit: str) -> Described:
        said = self._text("rev-list", "-1", "--no-commit-header", "--encoding=UTF-8", "--format=%s%n%an%n%cs", commit)
        return Described(*said.encode(errors="replace").decode().rsplit("\n", 2))

    def changes(self, pairs: Collection[tuple[str, str]]) -> dict[str, dict[str, bool]]:
        """For each commit and parent, the paths that differ, each with whether it only changed its content."""
        given = "".join(f"{commit} {parent}\n" for commit, parent in pairs).encode()
        options = ("--stdin", "-r", "-z", "--raw", "--always", "--no-renames", "--ignore-submodules=none")
        fields = iter(self._text("diff-tree", *options, given=given).split("\0"))
        found: dict[str, dict[str, bool]] = {}
        for field in filter(None, fields):
            if field.startswith(":"):
                found[next(reversed(found))][next(fields)] = field.endswith("M")
            else:
                found[field] = {}
        return found

    def _fetch(self, commit: str, url: str) -> None:
        try:
            self._mirror.fetch_history(url, [commit])
        except InfrastructureError:  # Some servers give out a commit only as part of a branch.
            self._mirror.fetch_history(url, ["refs/heads/*", "refs/tags/*"])
        if not self._mirror.lookup(f"{commit}^{{commit}}"):
            raise InputError(f"{url} does not have commit {commit}", "Choose another revision.")
        with suppress(git.GitFailed), self._mirror.writing():
            self._mirror.git("rev-list", "--quiet", commit, "--", environment=_UNCUT)
            self._mirror.git("update-ref", f"refs/history/{commit}", commit)
            return
        self._view = {}  # The source is itself a shallow clone.

    def _text(self, *arguments: str, given: bytes = b"") -> str:
        return self._mirror.text(*arguments, given=given, environment=self._view)
