"""Finds ExecuTorch in a Python project's requirements, `pyproject.toml` or lock file."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from orchestrator.errors import Location
from orchestrator.shipping.app_files import items, line_of, read_json, read_text, read_toml, table
from orchestrator.shipping.published import Dependency

_NAME = "executorch"
_PIN_IT = "Pin it with `==`, or check against the project's lock file."
_FROM_ELSEWHERE = "Take it from a package index, or from a git commit by its hash."
_MENTION = r"(?<![\w-])executorch(?!\w|-\D)"
# Keys of a lock's entry, or of its `source`, that say that no index supplied it.
_OTHER_SOURCES = ("git", "vcs", "path", "directory", "editable", "virtual")


def of_requirements(path: Path) -> Iterator[Dependency]:
    """With the files that it includes. A pin that always applies settles the ranges beside it."""
    lines = [(text, at) for text, at in _lines(path, set()) if re.search(_MENTION, text, re.IGNORECASE)]
    return _settled(lines)


def _lines(path: Path, seen: set[Path]) -> Iterator[tuple[str, Location]]:
    if path.resolve() in seen:
        return
    seen.add(path.resolve())
    start = None
    text = ""
    for number, line in enumerate([*read_text(path).split("\n"), ""], 1):
        start = start or number
        line = re.split(r"(?:^|\s)#", line)[0].rstrip()
        text += line.removesuffix("\\")
        if line.endswith("\\"):
            continue
        if included := re.fullmatch(r"\s*(?:-[rc]|--requirement|--constraint)[\s=]*(\S.*)", text):
            yield from _lines(path.parent / included[1].strip("\"'"), seen)
        else:
            yield re.split(r"\s--(?:hash|config-settings)\b", text)[0].strip(), Location(path, start)
        start = None
        text = ""


def _settled(lines: Iterable[tuple[str, Location]]) -> Iterator[Dependency]:
    found = [(dependency, text) for text, at in lines if (dependency := _of_requirement(text, at))]
    pins = [dependency.version for dependency, text in found if dependency.version and ";" not in text]
    for dependency, _ in found:
        within = dependency.within
        if within is None or not any(SpecifierSet(within).contains(pin, prereleases=True) for pin in pins):
            yield dependency


def _of_requirement(text: str, at: Location) -> Dependency | None:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:  # A path or an address, or an option.
        is_option = text.startswith("-") and not text.startswith(("-e", "--editable"))
        return None if is_option else _of_address(text, at)
    if requirement.name.lower() != _NAME:
        return None
    if requirement.url:
        return _of_address(requirement.url, at)
    return _of_specifier(str(requirement.specifier), at)


def _of_specifier(specifier: str, at: Location) -> Dependency:
    exact = re.search(r"(?:^|,)===?([^,*]+)(?:,|$)", specifier)
    return Dependency(
        ecosystem="pip",
        text=_NAME + specifier,
        at=at,
        instead=_PIN_IT,
        version=exact[1] if exact else None,
        within=None if exact else specifier,
    )


def _of_address(address: str, at: Location) -> Dependency:
    wheel = re.search(rf"(?:^|/){_NAME}-(\d[\w.]*)[^/]*\.whl\b", address)
    commit = re.search(r"[@#]([0-9a-f]{7,40})(?:#|$)", address)
    tag = re.search(r"github\.com/pytorch/executorch(?:\.git)?@v(\d[\w.-]*)(?:#|$)", address)
    version = wheel or tag
    return Dependency(
        ecosystem="pip",
        text=address,
        at=at,
        instead=_FROM_ELSEWHERE,
        version=version[1] if version else None,
        commit=commit[1] if commit else None,
    )


def of_lock(path: Path) -> Iterator[Dependency]:
    """uv's, Poetry's, PDM's, or a `pylock.toml`."""
    document = read_toml(path)
    for package in map(table, [*items(document, "package"), *items(document, "packages")]):
        if str(package.get("name")).lower() == _NAME:
            yield _of_entry(package, line_of(path, rf"^\s*name\s*=\s*[\"']{_NAME}[\"']"))


def of_pipfile_lock(path: Path) -> Iterator[Dependency]:
    for group in table(read_json(path)).values():
        for name, entry in table(group).items():
            if name.lower() == _NAME:
                yield _of_entry(table(entry), line_of(path, rf"\"{_NAME}\"\s*:"))


def _of_entry(entry: dict[str, Any], at: Location) -> Dependency:
    """A package that is built from source has a version too, which says nothing of its commit."""
    facts = entry | table(entry, "source") | table(entry, "vcs")
    version = entry.get("version")
    if isinstance(version, str) and facts.get("type") not in _OTHER_SOURCES and facts.keys().isdisjoint(_OTHER_SOURCES):
        return _of_specifier(f"=={version.lstrip('=')}", at)
    places = (facts.get(key) for key in ("commit-id", "resolved_reference", "revision", "ref", "git"))
    commit = next(filter(None, (re.search(r"(?:^|#)([0-9a-f]{40})$", str(place)) for place in places)), None)
    if not commit:
        return Dependency(ecosystem="pip", text=f"{_NAME} from source", at=at, instead=_FROM_ELSEWHERE)
    return Dependency(ecosystem="pip", text=f"{_NAME} at {commit[1]}", at=at, instead=_FROM_ELSEWHERE, commit=commit[1])


def of_project(path: Path) -> Iterator[Dependency]:
    """A `pyproject.toml` or a `Pipfile`."""
    document = read_toml(path)
    uv = table(document, "tool", "uv")
    groups = [
        items(table(document, "project"), "dependencies"),
        *table(document, "project", "optional-dependencies").values(),
        *table(document, "dependency-groups").values(),
        *(items(uv, f"{kind}-dependencies") for kind in ("dev", "override", "constraint")),
    ]
    texts = [text for group in groups if isinstance(group, list) for text in group if isinstance(text, str)]
    mentions = (text for text in texts if re.search(_MENTION, text, re.IGNORECASE))
    yield from _settled((text, line_of(path, re.escape(text))) for text in mentions)

    at = line_of(path, rf"^\s*\"?{_NAME}\"?\s*=")
    poetry = table(document, "tool", "poetry")
    tables = [table(holder, "dependencies") for holder in (poetry, *table(poetry, "group").values())]
    tables += [table(document, "packages"), table(document, "dev-packages")]
    for entry in (entry for entries in tables for name, entry in entries.items() if name.lower() == _NAME):
        yield _of_constraint(entry, at)
    if (source := table(uv, "sources").get(_NAME)) and set(table(source)) != {"index"}:
        yield Dependency(ecosystem="pip", text="tool.uv.sources", at=at, instead="Check against uv.lock.")


def _of_constraint(entry: Any, at: Location) -> Dependency:
    """Poetry's or Pipenv's. A bare version is an exact one."""
    constraint = str(entry.get("version", "") if isinstance(entry, dict) else entry).replace(" ", "")
    if re.fullmatch(r"(==)?\d[\w.+]*", constraint):
        return _of_specifier(f"=={constraint.lstrip('=')}", at)
    return dataclasses.replace(_of_specifier("", at), text=f"{_NAME} {constraint}".strip())
