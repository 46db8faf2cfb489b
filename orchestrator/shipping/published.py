"""ExecuTorch's published packages: which of them match a model, and what a dependency on one says about a model."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from orchestrator.backends import BACKENDS
from orchestrator.errors import Location
from orchestrator.formats.shipment import Packages, Shipment
from orchestrator.pins import releases
from orchestrator.shipping.findings import Findings

MAVEN_GROUP = "org.pytorch"
MAVEN_ARTIFACT = "executorch-android"
SWIFT_BRANCH = "swiftpm-"

Ecosystem = Literal["maven", "swift", "pip"]

# The backends in each package, of those that ExecuTorch itself has.
_IN_MAVEN = {
    MAVEN_ARTIFACT: {"XnnpackBackend"},
    f"{MAVEN_ARTIFACT}-vulkan": {"XnnpackBackend", "VulkanBackend"},
    f"{MAVEN_ARTIFACT}-qnn": {"XnnpackBackend", "QnnBackend"},
}
_IN_SWIFT = {"XnnpackBackend", "CoreMLBackend", "MPSBackend"}
_NOT_ON_MAVEN = ("v1.4.1", "v1.5.0", "v1.6.0")
_WITHOUT_A_SWIFT_BRANCH = ("v1.5.1",)
_BUILT_AS = {"maven": "aar", "swift": "xcframework", "pip": "wheel"}


@dataclass(frozen=True, kw_only=True)
class Dependency:
    """An app's dependency on ExecuTorch, which its file spells as `text`.

    It has a `version`, or else a range that it is `within`, or else a `commit`. With none of them it does not tell
    which runtime the app gets, and `instead` says what would. A `revision` tells only if it is the model's own commit.
    """

    ecosystem: Ecosystem
    text: str
    at: Location
    instead: str
    version: str | None = None
    within: str | None = None
    commit: str | None = None
    revision: str | None = None
    artifact: str | None = None


def packages(release: str | None, backends: Collection[str]) -> Packages:
    """A backend of the user's own is in no package, and is linked beside one."""
    if not release:
        return Packages()
    version = release.removeprefix("v")
    needed = _of_executorch(backends)
    artifact = next((name for name, held in _IN_MAVEN.items() if needed <= held), None)
    has_branch = needed <= _IN_SWIFT and release not in _WITHOUT_A_SWIFT_BRANCH
    return Packages(
        maven=f"{MAVEN_GROUP}:{artifact}:{version}" if artifact and release not in _NOT_ON_MAVEN else None,
        swift=SWIFT_BRANCH + version if has_branch else None,
        pip=f"executorch=={version}",
    )


def _of_executorch(backends: Collection[str]) -> set[str]:
    return {name for name in backends if any(name == backend.delegate for backend in BACKENDS.values())}


def judge(shipped: Shipment, dependencies: Sequence[Dependency], findings: Findings) -> None:
    """Each must match, since any of them may be the one that a build takes."""
    for dependency in dependencies:
        matches = _matches(shipped, dependency)
        if matches is None:
            message = f"`{dependency.text}` does not tell which ExecuTorch the app gets"
            findings.add("unknown", message, dependency.instead, dependency.at)
        elif matches:
            findings.verified.append(f"{dependency.at}: `{dependency.text}` is the model's own ExecuTorch.")
        else:
            exported = shipped.release or f"the unreleased commit {shipped.commit}"
            message = f"the app has `{dependency.text}`, and the model was exported for ExecuTorch {exported}"
            findings.add("version", message, _remedy(shipped, dependency), dependency.at)
    _judge_backends(shipped, dependencies, findings)


def _matches(shipped: Shipment, dependency: Dependency) -> bool | None:
    """None if that cannot be told."""
    if dependency.revision == shipped.commit or (dependency.commit and shipped.commit.startswith(dependency.commit)):
        return True
    if not (dependency.version or dependency.within):
        return False if dependency.commit else None
    if not shipped.release:
        return False
    release = Version(shipped.release)
    try:
        if dependency.version:
            return Version(Version(dependency.version).public) == release
        return None if release in SpecifierSet(dependency.within or "") else False
    except InvalidVersion:  # Such as a snapshot.
        return False
    except InvalidSpecifier:
        return None


def _remedy(shipped: Shipment, dependency: Dependency) -> str:
    remedy = _package_to_use(shipped, dependency.ecosystem)
    if release := re.fullmatch(r"(\d+\.\d+\.\d+)(\+.*)?", dependency.version or ""):
        tag = f"v{release[1]}"
        revision = tag if tag in releases.published() else f"tags/{tag}"  # The second is built from source.
        return f"{remedy} Or ask for the model to be shipped again with `--revision {revision}`."
    return remedy


def _package_to_use(shipped: Shipment, ecosystem: Ecosystem) -> str:
    if package := getattr(shipped.packages, ecosystem):
        return f"Use `{package}`."
    return f"No published package matches: `orchestrator build --package {_BUILT_AS[ecosystem]}` builds one."


def _judge_backends(shipped: Shipment, dependencies: Sequence[Dependency], findings: Findings) -> None:
    """A file may list several artifacts, of which a build takes one."""
    for name in sorted(_of_executorch(shipped.backends)):
        lacking = [dependency for dependency in dependencies if _lacks(dependency, name)]
        for dependency in lacking:
            message = f"`{dependency.text}` does not have the backend {name}, which the model needs"
            if len(lacking) == len(dependencies):
                findings.add("backend", message, _package_to_use(shipped, dependency.ecosystem), dependency.at)
            else:
                findings.add("unknown", message, "Another dependency has it. Check against the APK.", dependency.at)


def _lacks(dependency: Dependency, backend: str) -> bool:
    held = _IN_SWIFT if dependency.ecosystem == "swift" else _IN_MAVEN.get(dependency.artifact or "")
    return held is not None and backend not in held
