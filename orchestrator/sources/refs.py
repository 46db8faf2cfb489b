"""From a tag, branch, commit or pull request to the commit that it names, and from commits to their ancestors."""

from __future__ import annotations

import difflib
import functools
import os
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

from orchestrator.errors import InfrastructureError, InputError
from orchestrator.manifest.revisions import FORMS, Ref
from orchestrator.pins.vendors import Origin
from orchestrator.sources import git
from orchestrator.sources.git import Mirror

# Most commits are on these. Upstream has thousands of other branches, which are fetched only if need be.
_SEARCHES = (["HEAD", "refs/heads/release/*", "refs/tags/*"], ["refs/heads/*"])

# Fetching a commit by itself marks it as a root, even if its parents are here. This looks past such marks.
UNCUT = {"GIT_SHALLOW_FILE": os.devnull}


def url_of(ref: Ref, source: str) -> str:
    """A fork named by its owner lies beside the source: `.../OWNER/executorch`."""
    if ref.owner:
        return re.sub(r"[^/:]+(?=/[^/]+/?$)", ref.owner, source)
    return ref.url or source


def resolve(mirror: Mirror, url: str, ref: Ref, start: str | None = None) -> str:
    """Afterwards the mirror has the commit. `start` is what `ref.name` is locked to, if it is."""
    commit = start or _named(mirror, url, ref.name)
    if not mirror.fetch(url, commit, f"{ref.name} from {url}"):
        raise _unknown(mirror, url, ref.name)
    if not ref.steps:
        return commit
    mirror.fetch_history(url, [commit])
    found = _merge_base(mirror, url, ref.name, commit) if ref.steps == "^base" else mirror.lookup(commit + ref.steps)
    if not found:
        raise InputError(f"{ref.name} has no ancestor {ref.steps}", "Name a commit of its history.")
    mirror.mark_whole(found)
    return found


def archive_of(mirror: Mirror, origin: Origin) -> tuple[str, bytes]:
    """The commit, which git has verified by its hash, and a zip of it."""
    commit = resolve(mirror, origin.repository, Ref(origin.ref))
    return commit, mirror.git("archive", "--format=zip", "-0", "--prefix=source/", f"refs/whole/{commit}")


def _named(mirror: Mirror, url: str, name: str) -> str:
    if re.fullmatch(r"[0-9a-fA-F]{40}", name):
        return name.lower()
    if request := re.fullmatch(r"pr/(\d+)", name):
        places = [f"refs/pull/{request[1]}/head", f"refs/merge-requests/{request[1]}/head"]
    elif name == "HEAD" or name.startswith("refs/"):
        places = [name]
    elif name.startswith(("tags/", "heads/")):
        places = [f"refs/{name}"]
    else:
        places = [f"refs/tags/{name}", f"refs/heads/{name}"]
    refs = mirror.refs(url, *places, *(f"{refname}^{{}}" for refname in places))
    found = {refs[place]: place for place in places if place in refs}
    if re.fullmatch(r"[0-9a-fA-F]{4,39}", name):
        found |= {commit: f"commit {commit}" for commit in _starting_with(mirror, url, name.lower(), not found)}
    if len(found) > 1:
        message = f"revision '{name}' is ambiguous: it names {' and '.join(found.values())}"
        raise InputError(message, "Write the one that you mean in full.")
    if not found:
        raise _unknown(mirror, url, name)
    return next(iter(found))


def _starting_with(mirror: Mirror, url: str, prefix: str, thoroughly: bool) -> list[str]:
    """Among this source's own commits. The mirror also holds those of forks and submodules."""
    for wanted in _SEARCHES if thoroughly else _SEARCHES[:1]:
        history = mirror.text("rev-list", f"--glob={mirror.fetch_history(url, wanted)}").split()
        if found := [commit for commit in history if commit.startswith(prefix)]:
            for commit in found:
                mirror.mark_whole(commit)
            return found
    return []


def _merge_base(mirror: Mirror, url: str, name: str, head: str) -> str | None:
    """An open pull request has a trial merge, whose first parent is the branch that it is aimed at."""
    number = name.removeprefix("pr/")
    merges = [f"refs/pull/{number}/merge", f"refs/merge-requests/{number}/merge"]
    refs = mirror.refs(url, *merges)
    if place := next((refname for refname in merges if refname in refs), None):
        tips = {f"{refs[place]}^1": refs[place]}
    else:  # A closed one does not say. It is taken to be the nearest of the lines that requests are aimed at.
        tips = {commit: commit for commit in mirror.refs(url, "HEAD", "refs/heads/release/*").values()}
    if not tips:
        return None
    mirror.fetch_history(url, list(tips.values()))
    # A merged request is part of its branch. Its base is then where it left the branch's own line.
    lines = set(mirror.text("rev-list", "--first-parent", *tips).split())
    own = mirror.text("rev-list", "--topo-order", head).split()
    return next((commit for commit in own[1:] if commit in lines), None)


def _unknown(mirror: Mirror, url: str, name: str) -> InputError:
    names = [refname.split("/", 2)[2] for refname in mirror.refs(url, "refs/heads/*", "refs/tags/*")]
    close = difflib.get_close_matches(name, names, n=1)
    remedy = f"Did you mean '{close[0]}'?" if close else f"Write {FORMS}."
    return InputError(f"unknown revision '{name}': {url} does not have it", remedy)


@dataclass(frozen=True)
class Described:
    title: str
    author: str
    date: str


class Lineage:
    """The commits behind `tips`. `text` runs a git command in the repository that has them."""

    def __init__(self, text: Callable[..., str], tips: Collection[str]) -> None:
        self._text = text
        self._tips = list(tips)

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


def fetched_lineage(mirror: Mirror, tips: Mapping[str, str]) -> Lineage:
    """`tips` gives each commit's address. A history is fetched once, and needs no network afterwards."""
    lacking = [commit for commit in tips if not mirror.lookup(f"refs/history/{commit}")]
    are_whole = [_fetch_lineage(mirror, commit, tips[commit]) for commit in lacking]
    return Lineage(functools.partial(mirror.text, environment=UNCUT if all(are_whole) else {}), tips)


def _fetch_lineage(mirror: Mirror, commit: str, url: str) -> bool:
    """False if the source is itself a shallow clone."""
    try:
        mirror.fetch_history(url, [commit])
    except InfrastructureError:  # Some servers give out a commit only as part of a branch.
        mirror.fetch_history(url, ["refs/heads/*", "refs/tags/*"])
    if not mirror.lookup(f"{commit}^{{commit}}"):
        raise InputError(f"{url} does not have commit {commit}", "Choose another revision.")
    with suppress(git.GitFailed), mirror.writing():
        mirror.git("rev-list", "--quiet", commit, "--", environment=UNCUT)
        mirror.git("update-ref", f"refs/history/{commit}", commit)
        return True
    return False
