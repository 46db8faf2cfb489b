"""The user's project as it was at a commit, in a scratch folder. The working tree is only read."""

from __future__ import annotations

import dataclasses
import os
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from orchestrator import files
from orchestrator.bisection.subject import Subject
from orchestrator.errors import InfrastructureError, InputError
from orchestrator.history import identity
from orchestrator.manifest import kit, reader
from orchestrator.manifest.revisions import Checkout
from orchestrator.places import PathLike
from orchestrator.plan.selection import Selection, select
from orchestrator.sources import git, repository
from orchestrator.sources.repository import Repository

_SELECTORS = ("models", "exports", "revisions")


class ProjectTrees:
    """`used` are the files that the cell uses today. `borrowed` gathers those that a commit lacked, and was given."""

    def __init__(
        self, own: Repository, subject: Subject, presets: Sequence[PathLike], used: Collection[Path], scratch: Path
    ) -> None:
        self.borrowed: set[Path] = set()
        self._repository = own
        self._subject = subject
        self._presets = presets
        self._scratch = scratch
        self._manifest = identity.place_of(subject.selection.manifest.path)
        self._used = [path for path in used if path.is_relative_to(own.top)]
        self._tracked = own.tracked()
        self._untracked = self._only_untracked(self._used)
        self._commits: list[str] = []
        status = own.status([own.top])
        self._links = [path for path in (*status.untracked, *status.ignored) if path.is_symlink()]
        self._copies: dict[Path, Path] = {}

    def folder(self, commit: str) -> Path:
        return self._scratch / commit

    def selection(self, commit: str) -> Selection:
        """The subject's cell alone. Raises InputError if that commit's manifest does not have it, or is at fault."""
        self._extract(commit)
        manifest = self._place(commit, self._manifest)
        if not manifest:
            raise InputError("the manifest's folder is a link out of the repository", "Choose another commit.")
        if not manifest.is_file():  # A project is often older than its manifest.
            self.borrowed.add(self._manifest)
            with files.replacing(manifest) as partial:
                shutil.copy(self._manifest, partial)
        self._narrow(manifest)
        today = self._subject.setup
        name = str(today.revision.path) if isinstance(today.revision, Checkout) else today.cell.revision
        found = select(manifest, [self._subject.glob], [name], self._presets, self._subject.selection.host)
        if not found.setups:
            raise InputError(next(iter(found.skipped.values())), "Choose another commit.")
        setups = {cell: dataclasses.replace(setup, revision=today.revision) for cell, setup in found.setups.items()}
        return dataclasses.replace(found, setups=setups, source=self._subject.selection.source)

    def lend(self, paths: Iterable[Path]) -> bool:
        """Gives each commit those of these files that git does not track, too. False if that adds none."""
        new = self._only_untracked(paths) - self._untracked
        self._untracked |= new
        for commit in self._commits:
            self._complete(commit, new)
        return bool(new)

    def _only_untracked(self, paths: Iterable[Path]) -> set[Path]:
        inside = (path for path in paths if path.is_relative_to(self._repository.top) and path.is_file())
        return {path for path in inside if not repository.is_under(path, self._tracked)}

    def _extract(self, commit: str) -> None:
        try:
            self._repository.extract(commit, self.folder(commit), self._scratch / "index", self._used)
        except git.GitFailed as failure:
            raise InfrastructureError(
                f"the files of commit {commit[:12]} cannot be read: {failure.said}",
                "A bisect fetches nothing into your repository. If it is a partial clone, use a full one.",
            ) from failure
        top = self._repository.top
        for link in self._links:
            if (place := self._place(commit, link)) and place.parent.is_dir() and not os.path.lexists(place):
                place.symlink_to(link.readlink() if link.resolve().is_relative_to(top) else link.resolve())
        self._complete(commit, self._untracked)
        self._commits.append(commit)

    def _complete(self, commit: str, paths: Iterable[Path]) -> None:
        for path in paths:
            if (place := self._place(commit, path)) and not os.path.lexists(place):
                self._borrow(path, place)

    def _borrow(self, path: Path, place: Path) -> None:
        """Weights are large, so each is copied once. A hard link to the user's own file would change its status."""
        place.parent.mkdir(parents=True, exist_ok=True)
        if path in self._copies:
            os.link(self._copies[path], place)
        else:
            shutil.copy(path, place)
            self._copies[path] = place
        self.borrowed.add(path)

    def _place(self, commit: str, path: Path) -> Path | None:
        """None if a link of that commit would lead a write out of the scratch folder."""
        place = self.folder(commit) / path.relative_to(self._repository.top)
        return place if place.parent.resolve().is_relative_to(self.folder(commit).resolve()) else None

    def _narrow(self, manifest: Path) -> None:
        """So that another model, whose data is not here, or a comparison of revisions cannot be in the way."""
        data = reader.read(manifest).data
        if not isinstance(data, dict) or kit.is_config(data):
            return
        setup = self._subject.setup
        chosen = {"models": setup.cell.model, "experiments": setup.cell.experiment}
        if setup.export:
            chosen["exports"] = setup.cell.export
        narrowed = {key: value for key, value in data.items() if key in ("presets", "pins")}
        for section, name in chosen.items():
            if not isinstance(entries := data.get(section), dict) or name not in entries:
                raise InputError(f"its manifest has no '{name}' among its {section}", "Choose another commit.")
            narrowed[section] = {name: _without(entries[name], _SELECTORS)}
        if self._subject.selection.manifest.spec.source:
            narrowed["source"] = self._subject.selection.source
        files.write_text(manifest, yaml.safe_dump(_without(narrowed, ()), sort_keys=False))


def _without(value: Any, keys: Collection[str]) -> Any:
    """Nor, at any depth, the keys that have no value."""
    if not isinstance(value, Mapping):
        return value
    return {key: _without(item, ()) for key, item in value.items() if key not in keys and item is not None}
