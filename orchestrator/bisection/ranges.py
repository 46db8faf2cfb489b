"""What lies between a bisect's ends: published releases, or the commits of a history."""

from __future__ import annotations

import dataclasses
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from packaging.version import Version

from orchestrator import urls
from orchestrator.bisection.search import Ancestry, ReadPaths
from orchestrator.bisection.subject import Subject, published
from orchestrator.errors import InputError
from orchestrator.evaluate.project import Project
from orchestrator.graph.step import MODEL
from orchestrator.manifest import revisions
from orchestrator.manifest.revisions import Checkout, Ref
from orchestrator.manifest.schema import revision_name
from orchestrator.pins import releases
from orchestrator.pins.lockfile import NotLocked
from orchestrator.pins.releases import Release
from orchestrator.pins.requirements import Requirement
from orchestrator.plan.graph import Plan
from orchestrator.results import Change
from orchestrator.results.bisection import Revision
from orchestrator.sources import history, pinned, refs
from orchestrator.sources.git import Tree
from orchestrator.sources.parts import TREE
from orchestrator.store.records import Record
from orchestrator.targets.target import Setup


@dataclasses.dataclass(frozen=True)
class Changes:
    """`files` are those that changed, and that a step read."""

    pins: tuple[Change, ...] = ()
    submodules: tuple[Change, ...] = ()
    files: tuple[str, ...] = ()
    settings: tuple[Change, ...] = ()


class Untestable(Exception):
    """A member has no such cell. The text says why."""


class Range(Protocol):
    """Its members are named by release or by commit. `records` are those of the steps seen so far."""

    ancestry: Ancestry
    good: str
    bad: str

    def member(self, typed: str) -> str:
        """What a revision that the user typed is called here. It may lie outside."""

    def as_typed(self, member: str) -> str:
        """A revision by which another store could fetch it."""

    def setup(self, member: str) -> Setup:
        """It may raise Untestable."""

    def plan(self, setup: Setup) -> Plan:
        """The one that has the nodes of a member's setup, for the lock as it is now."""

    def describe(self, member: str) -> Revision: ...

    def may_be_cached(self, member: str) -> bool: ...

    def relevant(self, members: Sequence[str], records: Collection[Record]) -> set[str]:
        """Those that are likely to change a step."""

    def changes(self, before: str, after: str, records: Collection[Record]) -> Changes: ...

    def notes(self) -> Iterable[str]:
        """What the answer must say of how its members were tested."""


def changes_between(before: Mapping[str, str | None], after: Mapping[str, str | None]) -> tuple[Change, ...]:
    changes = (Change(name, before.get(name), after.get(name)) for name in sorted(before.keys() | after.keys()))
    return tuple(change for change in changes if change.before != change.after)


def skipped(history: Range, typed: Iterable[str]) -> set[str]:
    """As in git, `A..B` is what B has and A lacks."""
    found: set[str] = set()
    for text in typed:
        sides = re.fullmatch(r"(.*[^./])\.\.([^./].*)", text)
        members = [history.member(name) for name in (sides.groups() if sides else [text])]
        if not all(member in history.ancestry.position for member in members):
            raise InputError(f"--skip {text} is not in the history of either end", "Name revisions between them.")
        own = history.ancestry.ancestors(members[1]) - history.ancestry.ancestors(members[0]) if sides else set(members)
        if not own:
            raise InputError(f"--skip {text} holds nothing", "Write OLDER..NEWER, which leaves out OLDER itself.")
        found |= own
    return found


class ReleaseRange:
    def __init__(self, subject: Subject, project: Project, good: str, bad: str) -> None:
        self._subject = subject
        self._project = project
        self.good = self.member(good)
        self.bad = self.member(bad)
        self.ancestry = Ancestry.line(sorted({*releases.published(), self.good, self.bad}, key=Version))

    def member(self, typed: str) -> str:
        return published(self._subject, typed).revision

    def as_typed(self, member: str) -> str:
        return member

    def setup(self, member: str) -> Setup:
        return self._subject.at(member, published(self._subject, member))

    def plan(self, setup: Setup) -> Plan:
        return self._project.plan

    def notes(self) -> Iterable[str]:
        return ()

    def describe(self, member: str) -> Revision:
        return Revision(revision=member, commit=self._project.resolver.lock.commits.get(member))

    def may_be_cached(self, member: str) -> bool:
        return member in self._project.resolver.lock.commits

    def relevant(self, members: Sequence[str], records: Collection[Record]) -> set[str]:
        return set(members)

    def changes(self, before: str, after: str, records: Collection[Record]) -> Changes:
        """The pins that are known without git: those of the environments that their exports used."""
        project = self._project
        versions = []
        for member in (before, after):
            section = project.resolver.lock.sections.get(
                project.plan.routes.exporter(self.setup(member)).requirement.name
            )
            used = {package.name: package.version for package in section.packages} if section else {}
            torch = self._subject.setup.pins.torch or published(self._subject, member).own_torch
            versions.append({"torch": torch, "torchao": used.get("torchao")})
        return Changes(pins=changes_between(*versions))


class CommitRange:
    """A release means its commit, which is built from source like all the others."""

    def __init__(self, subject: Subject, project: Project, good: str, bad: str) -> None:
        self._subject = subject
        self._project = project
        self._history = project.resolver.history
        ends = [self._resolve(good), self._resolve(bad)]
        (self.good, _), (self.bad, fetched_from) = ends
        self._fetched_from = dict(ends)
        self._lineage = refs.fetched_lineage(self._history.mirror, self._fetched_from)
        self.ancestry = Ancestry(self._lineage.parents())
        # Submodules' addresses are relative to this one.
        self._url = self._origin(bad) or fetched_from
        self._changes: dict[str, dict[str, bool]] = {}
        self._recorded = project.store.commits_with_records()

    def member(self, typed: str) -> str:
        if re.fullmatch(r"[0-9a-fA-F]{4,40}", typed):
            matches = [commit for commit in self.ancestry.position if commit.startswith(typed.lower())]
            if len(matches) == 1:
                return matches[0]
        return self._resolve(typed)[0]

    def as_typed(self, member: str) -> str:
        url = self._fetched_from[self.good if member in self.ancestry.ancestors(self.good) else self.bad]
        return member if url == self._subject.selection.source else f"{urls.without_secrets(url)}#{member}"

    def setup(self, member: str) -> Setup:
        self._history.vouch(member)
        return self._subject.at(member, Ref(member, url=self._url))

    def plan(self, setup: Setup) -> Plan:
        return self._project.plan

    def notes(self) -> Iterable[str]:
        return ()

    def describe(self, member: str) -> Revision:
        about = self._lineage.describe(member)
        return Revision(revision=member, commit=member, title=about.title, author=about.author, date=about.date)

    def may_be_cached(self, member: str) -> bool:
        return member in self._recorded

    def relevant(self, members: Sequence[str], records: Collection[Record]) -> set[str]:
        """A merge brings in only what other commits did."""
        plain = {member: parents[0] for member in members if len(parents := self.ancestry.parents[member]) == 1}
        if not all(_tells_its_reads(record) for record in records):
            return set(plain)
        self._changes |= self._lineage.changes([pair for pair in plain.items() if pair[0] not in self._changes])
        # A pin is read to choose the image, before any step.
        read_paths = _read_paths(records, self._tree(self.good).consulted | self._tree(self.bad).consulted)
        return {member for member in plain if read_paths.among(self._changes.get(member, {}))}

    def changes(self, before: str, after: str, records: Collection[Record]) -> Changes:
        old, new = self._tree(before), self._tree(after)
        submodules = changes_between(old.links, new.links)
        read = _read_paths(records, ()).among(self._lineage.changes([(after, before)])[after])
        files = tuple(path for path in read if path not in old.links and path not in new.links)
        return Changes((*changes_between(_pins(old), _pins(new)), *_kleidiai(old, new)), submodules, files)

    def _tree(self, member: str) -> Tree:
        self._history.vouch(member)
        return self._history.tree(member, self._url, member)

    def _origin(self, typed: str) -> str | None:
        meant = revisions.parse(revision_name(typed), Path(), None)
        return history.origin_of(meant.path) if isinstance(meant, Checkout) else None

    def _resolve(self, typed: str) -> tuple[str, str]:
        """Its commit, and where that commit's history is. A source of the user's has its own tags."""
        name = revision_name(typed)
        selection = self._subject.selection
        if re.fullmatch(r"[0-9a-f]{40}", name):  # It cannot move, so even --locked asks for no line in the lock.
            return refs.resolve(self._history.mirror, selection.source, Ref(name)), selection.source
        has_source = selection.manifest.spec.source is not None
        release = releases.release(name, self._subject.setup.pins.torch is not None, has_source, None)
        if release and has_source:
            with suppress(InputError):
                return self._locked(f"tags/{name}", Ref(f"tags/{name}")), selection.source
        meant = release or revisions.parse(name, Path(), None)
        commit = self._locked(name, meant)
        if isinstance(meant, Checkout):
            if changed := self._history.snapshot(meant.path).uncommitted:
                message = f"{name} has uncommitted changes, such as to {changed[0]}, and a bisect searches commits"
                raise InputError(message, "Commit them.")
            return commit, str(meant.path)
        return commit, refs.url_of(meant, selection.source) if isinstance(meant, Ref) else selection.source

    def _locked(self, name: str, meant: Release | Ref | Checkout) -> str:
        setup = self._subject.at(name, meant)

        def needs() -> list[Requirement]:
            self._project.plan.routes.commit(setup)
            return []

        self._project.resolver.fill_lock(needs)
        return self._project.plan.routes.commit(setup)


def _tells_its_reads(record: Record) -> bool:
    """One that does not is keyed by its commits, so every commit concerns it."""
    is_watched = set(record.declared["sources"].values()) == {"as read"}
    return is_watched and not any(state.startswith("commit") for state in record.reads.values())


def _read_paths(records: Collection[Record], also: Iterable[str]) -> ReadPaths:
    """A submodule counts as one file."""
    reads = {read for record in records for read in record.reads.items()}
    mounts = {path for record in records for path in record.declared["sources"] if path.startswith(f"{TREE}/")}
    return ReadPaths(_in_the_repository(reads), [*also, *(posixpath.relpath(path, TREE) for path in mounts)])


def _in_the_repository(reads: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    for path, state in reads:
        for root in (TREE, MODEL):
            if f"{path}/".startswith(f"{root}/"):
                yield path[len(root) + 1 :] or ".", state


def _pins(tree: Tree) -> dict[str, str | None]:
    return {name: pinned.pin(tree, name) for name in pinned.NAMES if name != "xnnpack"}


def _kleidiai(*trees: Tree) -> tuple[Change, ...]:
    """Its pin is XNNPACK's. It is told only if builds have fetched both, as it is not worth a download."""
    with suppress(KeyError, NotLocked):
        downloads = [pinned.kleidiai(tree.submodule(pinned.XNNPACK)) for tree in trees]
        return changes_between(*({"kleidiai": download.version if download else None} for download in downloads))
    return ()
