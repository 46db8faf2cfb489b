"""Which project a manifest belongs to, so that its clones share one history and other projects do not."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from orchestrator import progress
from orchestrator.errors import InfrastructureError
from orchestrator.sources import git, repository
from orchestrator.sources.repository import Repository, Status
from orchestrator.store import runs
from orchestrator.store.local import Store

VARIABLE = "ORCHESTRATOR_PROJECT"
# A CI job has a detached HEAD. For a pull request on GitHub, the first is set too.
_BRANCH_VARIABLES = ("GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME")


@dataclass(frozen=True)
class Identity:
    """`key` names the history that new runs go to. A manifest that git ignores or cannot see has no `repository`."""

    manifest: Path
    key: str
    repository: Repository | None = None
    status: Status | None = None

    @property
    def commit(self) -> str | None:
        return self.status.commit if self.status else None

    @property
    def branch(self) -> str | None:
        if not self.status:
            return None
        return self.status.branch or next(filter(None, map(os.environ.get, _BRANCH_VARIABLES)), None)

    def earlier_keys(self, store: Store) -> list[str]:
        """Those from before its present repository, origin or name. Other projects may have had them too."""
        keys = [runs.key_of_path(self.manifest), *runs.noted_keys(store, self.manifest)]
        if own := self.repository:
            names = filter(None, [own.address(), own.first_commit()])
            keys += [runs.key_of_repository(name, self.manifest.relative_to(own.top).as_posix()) for name in names]
        return [key for key in dict.fromkeys(keys) if key != self.key]


def place_of(manifest: Path) -> Path:
    """A manifest that is a link belongs where the link is, as its lock and its models do."""
    return manifest.parent.resolve() / manifest.name


def identify(manifest: Path, watched: tuple[Path, ...] = ()) -> Identity:
    """The status covers the manifest, and those of the `watched` files and folders that are in its repository."""
    manifest = place_of(manifest)
    named = repository.plain_address(os.environ.get(VARIABLE, ""))
    if top := repository.top_of(manifest.parent):
        own = Repository(top)
        try:
            status = own.status([manifest, *(path for path in watched if path.is_relative_to(top))])
            if not repository.is_under(manifest, status.ignored):
                name = named or own.address() or own.first_commit()
                inside = manifest.relative_to(top).as_posix()
                key = runs.key_of_repository(name, inside) if name else runs.key_of_path(manifest)
                return Identity(manifest, key, own, status)
        except InfrastructureError as error:
            cause = error.said if isinstance(error, git.GitFailed) else error.message
            progress.notice(f"The history takes this project for a plain folder, since git cannot read it: {cause}.")
    return Identity(manifest, runs.key_of_repository(named, manifest.name) if named else runs.key_of_path(manifest))
