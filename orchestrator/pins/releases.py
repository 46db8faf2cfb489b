"""ExecuTorch's published releases."""

from __future__ import annotations

import functools
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version
from pydantic import RootModel

from orchestrator import places
from orchestrator.errors import InfrastructureError, InputError, Location
from orchestrator.manifest.document import read_yaml
from orchestrator.manifest.schema import Section


class _Known(Section):
    torch: str
    sdk: bool


@dataclass(frozen=True)
class Release:
    revision: str
    own_torch: str | None  # None for a release newer than our table.

    @property
    def version(self) -> str:
        return self.revision.removeprefix("v")


@functools.cache
def _known() -> dict[str, _Known]:
    return read_yaml(places.shipped("images") / "releases.yaml").validated(RootModel[dict[str, _Known]]).root


def release(revision: str, torch_is_pinned: bool, at: Location | None) -> Release:
    """Judges from our own table, so that a typo is caught before anything is downloaded."""
    known = _known()
    usable = f"Use {' or '.join(name for name, each in known.items() if each.sdk)}."
    if revision in known:
        if not known[revision].sdk:
            raise InputError(f"the wheels of {revision} hold no C++ SDK to build a runner on", usable, at)
        return Release(revision, known[revision].torch)
    if not re.fullmatch(r"v\d{1,4}\.\d{1,4}\.\d{1,4}", revision, re.ASCII) or Version(revision) < max(
        map(Version, known)
    ):
        raise InputError(f"unknown release '{revision}'", usable, at)
    if not torch_is_pinned:
        remedy = f"{usable} For a newer release, name its torch: `pins: {{torch: VERSION}}`."
        raise InputError(f"unknown release '{revision}'", remedy, at)
    return Release(revision, None)


def torch_version(typed: str, at: Location) -> str:
    """In one spelling, so that `2.13` and `2.13.0+cpu` are the same pin."""
    try:
        version = Version(typed)
    except InvalidVersion:
        raise InputError(f"'{typed}' is not a torch version", "Write one such as 2.13.0.", at) from None
    if version.local not in (None, "cpu"):
        raise InputError(f"exports use torch's CPU build, not '+{version.local}'", f"Write {version.public}.", at)
    return version.public.replace(version.base_version, f"{version.major}.{version.minor}.{version.micro}", 1)


def commit_of(wheel: Path) -> str:
    """The commit that the wheel was built from, which is not always its tag's."""
    with zipfile.ZipFile(wheel) as archive:
        found = re.search(rb"git_version.*['\"]([0-9a-f]{40})['\"]", archive.read("executorch/version.py"))
    if not found:
        raise InfrastructureError("this executorch wheel records no commit", "Use an official release's wheel.")
    return found[1].decode()
