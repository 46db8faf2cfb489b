"""`check`: whether a shipped folder is whole, and fits an app. It needs no store, engine or network."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from orchestrator.errors import InputError, Location
from orchestrator.formats import shipment
from orchestrator.formats.shipment import Shipment
from orchestrator.places import PathLike
from orchestrator.report.text import counted
from orchestrator.results.shipping import Checked
from orchestrator.shipping import gradle, libraries, published, python, signing, swift
from orchestrator.shipping.findings import Findings
from orchestrator.urls import without_secrets

# By a glob of the file's name, in lower case. The first that matches reads it.
_READERS: dict[str, Callable[[Path], Iterator[published.Dependency]]] = {
    "*.gradle": gradle.of_script,
    "*.kts": gradle.of_script,
    "*.lockfile": gradle.of_lock_file,
    "*versions*.toml": gradle.of_catalogue,
    "*.resolved": swift.of_resolved,
    "*pipfile*.lock": python.of_pipfile_lock,
    "*pipfile": python.of_project,
    "*pylock*.toml": python.of_lock,
    "*pyproject*.toml": python.of_project,
    "*.toml": gradle.of_catalogue,
    "requirements*.lock": python.of_requirements,
    "*.lock": python.of_lock,
    "*.txt": python.of_requirements,
    "*.in": python.of_requirements,
}
_KINDS = (
    "Give a Gradle script, catalogue or lock file, a Package.resolved, Python's requirements or lock file, "
    "an AAR or APK, a library or a runner."
)
_NO_COMMIT = "Native code records no version or commit, and only the shipped tests prove that what it names works."


def check(directory: PathLike, *, against: Sequence[PathLike] = (), key: PathLike | None = None) -> Checked:
    """A mismatch, damage, or a file that does not tell is among the result's problems, and is not raised."""
    folder = Path(directory)
    if not shipment.is_shipped(folder):
        message = f"there is no {shipment.DOCUMENT} in it" if os.path.isdir(folder) else "this is no folder"  # noqa: PTH112
        raise InputError(message, "Give the folder that `orchestrator ship` wrote.", Location(folder))
    findings = Findings()
    public_key = signing.public_key(Path(key)) if key is not None else None
    damage = list(shipment.damage(folder))
    for error in damage:
        findings.add_error("damage", error)
    if not damage:
        findings.verified.append(f"Its {counted(len(shipment.listed(folder)), 'file')} are as they were shipped.")
        findings.notes += _strangers(folder)
    if public_key:
        signing.verify(folder, public_key, findings)
    elif (folder / shipment.ENVELOPE).exists():
        findings.notes.append("Its signature was not verified: give the public key with --key.")

    shipped = _described(folder, damage)
    paths = [Path(against)] if isinstance(against, str | os.PathLike) else [*map(Path, against)]
    if shipped and not damage:
        _compare(folder, shipped, paths, findings)
    elif paths:
        findings.notes.append("The folder is damaged, so it was not compared with the app.")
    return Checked(
        directory=str(folder),
        release=shipped.release if shipped else None,
        commit=shipped.commit if shipped else None,
        problems=tuple(dict.fromkeys(findings.problems)),
        verified=tuple(dict.fromkeys(map(without_secrets, findings.verified))),
        notes=tuple(dict.fromkeys(findings.notes)),
    )


def _described(folder: Path, damage: Sequence[InputError]) -> Shipment | None:
    """None where the damage may be to the description itself."""
    its_own = [Location(folder / name) for name in (shipment.DOCUMENT, shipment.PROVENANCE, shipment.SUMS)]
    return None if any(error.at in its_own for error in damage) else shipment.read(folder)


def _strangers(folder: Path) -> list[str]:
    own = {shipment.SUMS, *(name.partition("/")[0] for name in shipment.listed(folder))}
    names = sorted(path.name for path in folder.iterdir() if path.name not in own and not path.name.startswith("."))
    return [f"These were not shipped, and are not checked: {', '.join(names)}."] if names else []


def _compare(folder: Path, shipped: Shipment, paths: Sequence[Path], findings: Findings) -> None:
    loose = [path for path in paths if path.is_dir() or libraries.is_code(path)]
    archives = [path for path in paths if libraries.is_archive(path)]
    lists = [path for path in paths if path not in loose and path not in archives]
    checks = [functools.partial(_check_dependencies, path, shipped) for path in lists]
    checks += [functools.partial(libraries.check_archive, path, folder, shipped) for path in archives]
    if loose:
        checks.append(functools.partial(libraries.check_files, loose, folder, shipped))
    for run in checks:
        try:
            run(findings)
        except InputError as error:
            findings.add_error("unknown", error)
    if not paths:
        findings.notes.append("It was not compared with an app: give the app's build file or APK with --against.")
    elif loose or archives:
        findings.notes.append(_NO_COMMIT + " Check against the app's dependencies too." * (not lists))
    else:
        findings.notes.append("A version does not show which kernels are linked: check against the built app too.")


def _check_dependencies(path: Path, shipped: Shipment, findings: Findings) -> None:
    at = Location(path)
    if not path.is_file():
        raise InputError("no such file", "Check the path.", at)
    reader = next((reader for glob, reader in _READERS.items() if fnmatchcase(path.name.lower(), glob)), None)
    if not reader:
        raise InputError("this is no kind of file that says which ExecuTorch an app has", _KINDS, at)
    if not (dependencies := list(reader(path))):
        remedy = "Give the file that adds it, or a lock file, which lists indirect dependencies too."
        raise InputError("it has no dependency on ExecuTorch", remedy, at)
    published.judge(shipped, dependencies, findings)
