"""What a model needs beside its code: weights, further Python packages and a tokenizer."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError, Location
from orchestrator.manifest.document import Refusal

TOKENIZER = "tokenizer.json"
_SHOWN = 8


@dataclass(frozen=True)
class Hub:
    """A repository on the Hugging Face hub. `files` are globs, and none means the usual ones.

    With a `task`, which may be `auto`, it is a whole model and not only weights. Its Python is fetched `with_code`.
    """

    repository: str
    revision: str
    files: tuple[str, ...]
    at: Location | None = field(default=None, compare=False)
    task: str = ""
    with_code: bool = False


@dataclass(frozen=True)
class WeightsFolder:
    """`typed` is its name in the manifest, and so in the lock. `files` are those chosen in it."""

    path: Path
    typed: str
    files: tuple[str, ...]


@dataclass(frozen=True)
class Assets:
    weights: Hub | WeightsFolder | None = None
    packages: tuple[str, ...] = ()
    tokenizer: Path | None = None


def requirement(typed: str) -> str:
    """In one spelling."""
    from packaging.requirements import InvalidRequirement, Requirement
    from packaging.utils import canonicalize_name

    try:
        parsed = Requirement(typed)
    except InvalidRequirement:
        raise Refusal(f"'{typed}' names no package", "Write one such as safetensors or 'timm==1.0.20'.") from None
    parsed.name = canonicalize_name(parsed.name)
    if parsed.url:
        raise Refusal(f"{parsed.name} is given by address", "Name a version, and put its index in pip's settings.")
    if parsed.name in ("torch", "torchao", "executorch"):
        raise Refusal(f"{parsed.name} comes with the revision", "Remove it. `pins` can choose torch and torchao.")
    return str(parsed)


def repository(typed: str) -> str:
    name = typed.strip().removeprefix("https://huggingface.co/").rstrip("/")
    if not re.fullmatch(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", name, re.ASCII) or ".." in name or "--" in name:
        # What was typed may be an address with a token in it, so it is not repeated.
        raise Refusal("this is not the name of a model on the hub", "Write OWNER/NAME, as in timm/resnet18.a1_in1k.")
    return name


def short_form(typed: Any) -> Any:
    """`hf:OWNER/NAME[@REVISION]`, or a folder."""
    if not isinstance(typed, str):
        return typed
    if not (found := re.fullmatch(r"(?:hf:/*|(?=https?://))(.*?)(?:@([^@/][^@]*))?", typed.strip())):
        return {"folder": typed}
    return {"hub": found[1], "revision": found[2]}


def is_on_hub(source: str) -> bool:
    return source.startswith(("hf:", "https://huggingface.co/"))


def hub_name(typed: str) -> tuple[str, str]:
    """The repository and the revision of `hf:OWNER/NAME[@REVISION]`."""
    parts = short_form(typed)
    return repository(parts.get("hub", "")), parts.get("revision") or "main"


def chosen(names: Iterable[str], globs: Sequence[str], where: str, at: Location | None) -> list[str]:
    """Those that any glob matches. Hidden files never count, and a glob that matches nothing is an error."""
    shown = sorted(name for name in names if not any(part.startswith(".") for part in name.split("/")))
    for glob in globs:
        if not any(name == glob or fnmatchcase(name, glob) for name in shown):
            raise InputError(f"'{glob}' matches no file of {where}", holds(shown), at)
    return [name for name in shown if name in globs or any(fnmatchcase(name, glob) for glob in globs)]


def holds(names: Sequence[str]) -> str:
    more = f" and {len(names) - _SHOWN} more" * (len(names) > _SHOWN)
    return f"It holds {', '.join(names[:_SHOWN]) or 'no files'}{more}."


def folder(path: Path, typed: str, globs: Sequence[str], at: Location) -> WeightsFolder:
    if not os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on a name that is too long.
        remedy = "Name a folder, relative to the manifest, or a model on the hub: hf:OWNER/NAME."
        raise InputError(f"'{typed}' is not a folder", remedy, at)
    names = (file.relative_to(path).as_posix() for file in _files_in(path))
    files = chosen(names, globs or ["*"], typed, at)
    for name in files:
        _check_file(path / name, at)
    return WeightsFolder(path.resolve(), typed, tuple(files))


def tokenizer(path: Path, at: Location) -> Path:
    remedy = f"Name a {TOKENIZER} of Hugging Face's `tokenizers`, relative to the manifest."
    if not os.path.isfile(path):  # noqa: PTH113
        raise InputError(f"no such tokenizer: {path}", remedy, at)
    _check_file(path, at)
    if path.suffix.lower() != ".json":
        raise InputError(f"{path.name} is no {TOKENIZER}", remedy, at)
    return path.resolve()


def _files_in(path: Path) -> Iterator[Path]:
    """Links to folders are followed, unless they lead back to one above."""
    for entry in path.glob("*"):
        if not entry.is_dir():
            yield entry
        elif entry.resolve() not in map(Path.resolve, entry.parents):
            yield from _files_in(entry)


def _check_file(path: Path, at: Location) -> None:
    if not path.is_file() or not str(path).isprintable():
        raise InputError(f"{str(path)!r} is no plain file with a plain name", "Leave it out with `files`.", at)
    try:
        with path.open("rb") as file:
            head = file.read(32)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}", "Check its permissions.", at) from error
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the file itself", "Run `git lfs pull`.", at)
