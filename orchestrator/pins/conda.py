"""Resolves programs from conda-forge, with no conda on the host."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import rattler
import rattler.exceptions
import yaml

from orchestrator import cancellation
from orchestrator.errors import InfrastructureError
from orchestrator.imaging.recipes import Package
from orchestrator.pins.requirements import PLATFORMS, Requirement
from orchestrator.pins.transport import Transport
from orchestrator.store.local import Store
from orchestrator.urls import without_secrets

_CHANNEL = "conda-forge"
_SUBDIRS = {"amd64": "linux-64", "arm64": "linux-aarch64"}


class Conda:
    transport = Transport()

    def __init__(self, store: Store) -> None:
        self._store = store
        self._channel = channel()

    def urls(self, package: Package) -> Iterator[str]:
        yield f"{self._channel}/{package.file}"

    def resolve(self, requirement: Requirement) -> list[Package]:
        with self._store.scratch() as cache:
            return self._solve(requirement, cache)

    def _solve(self, requirement: Requirement, cache: Path) -> list[Package]:
        system = {"__glibc": PLATFORMS[requirement.release][1], "__linux": "4.18", "__unix": "0"}
        solving = rattler.solve(
            [self._channel],
            requirement.conda,
            gateway=rattler.Gateway(cache_dir=cache),
            platforms=[rattler.Subdir(_SUBDIRS[requirement.architecture]), rattler.Subdir("noarch")],
            virtual_packages=[
                rattler.GenericVirtualPackage(
                    rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
                )
                for name, version in system.items()
            ],
        )
        try:
            records = cancellation.abandonable(lambda: asyncio.run(solving))
        except rattler.exceptions.SolverError as error:
            raise InfrastructureError(
                f"{_CHANNEL} cannot supply {requirement.name}: {' '.join(str(error).split())}",
                "If it is a compiler, name another version under `pins`. If ~/.condarc names a mirror, use a full one.",
            ) from error
        except rattler.exceptions.GatewayError as error:
            raise InfrastructureError(
                f"could not resolve {', '.join(requirement.conda)}: {without_secrets(' '.join(str(error).split()))}",
                "Check the network, and `channel_alias` in ~/.condarc.",
            ) from error
        return sorted(
            (
                Package(
                    "conda",
                    name,
                    str(record.version),
                    f"{record.subdir}/{record.file_name}",
                    (record.sha256 or b"").hex(),
                    record.size or 0,
                )
                for record in records
                if (name := record.name.normalized) not in requirement.without
            ),
            key=lambda package: package.name,
        )


def channel() -> str:
    """Where the user's conda would look, or else where any client does."""
    settings = _condarc()
    custom = settings.get("custom_channels") or {}
    alias = os.environ.get("CONDA_CHANNEL_ALIAS") or custom.get(_CHANNEL) or settings.get("channel_alias")
    return f"{alias.rstrip('/')}/{_CHANNEL}" if alias else rattler.Channel(_CHANNEL).base_url.rstrip("/")


def _condarc() -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for path in (
        "/etc/conda/.condarc",
        Path.home() / ".condarc",
        Path.home() / ".mambarc",
        os.environ.get("CONDARC", ""),
    ):
        try:
            settings |= yaml.safe_load(Path(path).read_bytes())
        except (OSError, yaml.YAMLError, TypeError, ValueError):
            continue
    return settings
