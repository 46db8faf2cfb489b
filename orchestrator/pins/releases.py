"""ExecuTorch's published releases."""

from __future__ import annotations

import functools
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version
from pydantic import RootModel

from orchestrator import places
from orchestrator.errors import InfrastructureError, InputError, Location
from orchestrator.manifest.document import read_yaml
from orchestrator.manifest.schema import Section


class _Known(Section):
    torch: str
    sdk: bool
    tools: dict[str, str]
    lacks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Release:
    revision: str
    own_torch: str | None  # None for a release newer than our table.
    sdk: bool = True

    @property
    def version(self) -> str:
        return self.revision.removeprefix("v")

    def lacks(self, feature: str) -> bool:
        """As far as is known. Of a newer release, only its export can tell."""
        return self.revision in _known() and feature in _known()[self.revision].lacks

    def own(self, tool: str) -> str | None:
        """The version of one of Arm's tools that it was released with."""
        return _known()[self.revision].tools.get(tool) if self.revision in _known() else None


@functools.cache
def _known() -> dict[str, _Known]:
    return read_yaml(places.shipped("images") / "releases.yaml").validated(RootModel[dict[str, _Known]]).root


def published() -> list[str]:
    return list(_known())


def release(revision: str, torch_is_pinned: bool, has_source: bool, at: Location | None) -> Release | None:
    """None for a name to look up in git. Without a `source` of the user's, a mistyped release is caught here."""
    known = _known()
    if revision in known:
        return Release(revision, known[revision].torch, known[revision].sdk)
    if not re.fullmatch(r"v\d{1,4}\.\d{1,4}\.\d{1,4}", revision, re.ASCII):
        return None
    is_newer = Version(revision) > max(map(Version, known))
    if is_newer and torch_is_pinned:
        return Release(revision, None)
    if has_source:
        return None
    newer = " For a newer release's wheel, name its torch: `pins: {torch: VERSION}`." * is_newer
    remedy = f"Use one of {', '.join(known)}, or tags/{revision} to build that tag from source.{newer}"
    raise InputError(f"unknown release '{revision}'", remedy, at)


def commit_of(wheel: Path) -> str:
    """The commit that the wheel was built from, which is not always its tag's."""
    with zipfile.ZipFile(wheel) as archive:
        found = re.search(rb"git_version.*['\"]([0-9a-f]{40})['\"]", archive.read("executorch/version.py"))
    if not found:
        raise InfrastructureError("this executorch wheel records no commit", "Use an official release's wheel.")
    return found[1].decode()
