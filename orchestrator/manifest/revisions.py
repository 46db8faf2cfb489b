"""What a typed revision means, by its form alone. Nothing that passes here can act as an option."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from orchestrator import places, urls
from orchestrator.errors import InputError, Location

FORMS = "a release, tag, branch, commit, pr/123, pr/123^base, OWNER:BRANCH, URL#BRANCH or ./checkout"
_NOT_IN_A_REF = re.compile(r"^[-/.]|[\s~^:?*\[\\]|\.\.|@\{|//|/\.|[/.]$|\.lock(/|$)|^@?$")


@dataclass(frozen=True)
class Ref:
    """A name in a repository: the manifest's source, or the fork at `url` or of `owner`."""

    name: str
    steps: str = ""  # `~2`, `^` or `^base`: where to go from there.
    url: str | None = None
    owner: str | None = None


@dataclass(frozen=True)
class Checkout:
    path: Path


def parse(typed: str, folder: Path, at: Location | None) -> Ref | Checkout:
    """Paths are relative to `folder`."""
    if not typed.isprintable() or len(typed.encode()) > 400:
        raise InputError(f"{urls.without_secrets(typed)[:60]!r} is no revision", f"Write {FORMS}.", at)
    if re.match(r"(\.\.?|~\w*)(/|$)|/", typed) and (os.path.isdir(_path(typed, folder)) or "#" not in typed):  # noqa: PTH112
        if not os.path.isdir(path := _path(typed, folder)):  # noqa: PTH112 - Path.is_dir raises on a long name.
            raise InputError(f"no such checkout: {path}", "Check the path.", at)
        return Checkout(path.resolve())
    url = None
    owner = None
    name = typed
    if fork := re.fullmatch(r"([^#]*(?:://|@.*:)[^#]*|[./~][^#]*)#(.*)", typed):
        if urls.holds_secret(fork[1]) or re.search(r"://.*\?", fork[1]):
            message = "a revision's address cannot hold credentials, since it is shown in results and in the lock"
            raise InputError(message, "Give them to git's credential helper.", at)
        url = address(fork[1], folder, at)
        name = fork[2]
    elif fork := re.fullmatch(r"(\w[\w-]*):(.*)", typed, re.ASCII):
        owner, name = fork.groups()
    found = re.fullmatch(r"(pr/\d+)(\^base)|(.*?)((?:\^\d?|~\d{0,6})*)", name, re.ASCII)
    assert found
    name = found[1] or found[3]
    steps = found[2] or found[4] or ""
    if _NOT_IN_A_REF.search(name):
        raise InputError(f"'{typed}' is no revision", f"Write {FORMS}.", at)
    return Ref(name, steps, url, owner)


def address(typed: str, folder: Path, at: Location | None) -> str:
    """A git URL as it is, or a path made absolute."""
    if typed.startswith("-") or not typed.isprintable() or re.match(r"\w+::|\w+://-", typed):
        raise InputError(f"{urls.without_secrets(typed)[:60]!r} is no git address", "Write a URL or a path.", at)
    return typed if ":" in typed.partition("/")[0] else str(_path(typed, folder).resolve())


def _path(typed: str, folder: Path) -> Path:
    return folder / places.expanded(typed)
