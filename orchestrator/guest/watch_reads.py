"""Reads strace's account of a command: all that it learned about the files under some folders.

It watches system calls, so native code and subprocesses are seen too. A file that was looked for and
not found counts: the result may change once it exists.
"""

from __future__ import annotations

import functools
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from orchestrator.guest import protocol
else:
    import protocol

Seen = dict[str, list[str]]

MODEL = "/model"
TRACE = Path("/tmp/.reads")
# Filtering by status keeps each call and its result on one line, however the threads interleave.
STRACE = (
    *("strace", "-f", "-q", "-y", "-xx", "--seccomp-bpf", "-esignal=none", "-everbose=none"),
    *("-etrace=%file,getdents64,fchdir", "-estatus=!detached"),
)
# With -xx every path is printed as \xNN escapes, and with -y a descriptor is followed by <its path>.
_CALL = re.compile(r'(\d+) +(?:\+\+\+|(\w+)\((?:(\w+)<([\\x0-9a-f]*)>)?(?:, )?(?:"([\\x0-9a-f]*)")?)')
_RESULT = re.compile(r"\) += (?:-1 (\w+)|\d+<([\\x0-9a-f]*)>)?")
_OPENS = {"open", "openat", "openat2", "execve"}
_NOT_THERE = {"ENOENT", "ENOTDIR", "ELOOP"}
_MAX_LINKS = 40


@functools.lru_cache(1 << 16)
def decode(escaped: str) -> str:
    return os.fsdecode(bytes.fromhex(escaped.replace("\\x", "")))


def _accesses(lines: Iterable[str]) -> Iterator[tuple[str, str]]:
    """The path of each call, and what the call learned of it. Paths stay text: Path would drop a meaningful `.`."""
    folders: dict[str, str] = {}
    every_folder = {os.getcwd()}  # noqa: PTH109
    # A new process shows its working folder only with its first call that takes a descriptor.
    waiting: dict[str, list[tuple[str, str]]] = defaultdict(list)
    unplaced: set[tuple[str, str]] = set()
    for line in lines:
        if not (match := _CALL.match(line)):
            continue
        process, call, descriptor, folder, name = match.groups()
        if call in (None, "chdir", "fchdir"):
            unplaced.update(waiting.pop(process, ()))
        if call is None:  # It has ended, and another may get its number.
            folders.pop(process, None)
            continue
        if descriptor == "AT_FDCWD":
            every_folder.add(here := decode(folder))
            folders[process] = here
            yield from ((f"{here}/{path}", learned) for path, learned in waiting.pop(process, ()))
        if call.startswith("symlink"):  # Its first argument is only text.
            continue
        error, opened = result.groups() if (result := _RESULT.search(line, match.end())) else ("cut short", None)
        path, learned = decode(name or ""), _learned(call, error, line)
        start = "" if path.startswith("/") else decode(folder) if descriptor else folders.get(process)
        if start is None:
            waiting[process].append((path, learned))
        else:
            yield (path := f"{start}/{path}"), learned
        if opened:  # Where its links led at the time.
            yield decode(opened), learned
        if call in ("chdir", "fchdir") and not error:
            unplaced.update(waiting.pop(process, ()))
            folders.pop(process, None)
            if start is not None:
                folders[process] = os.path.realpath(path)
                every_folder.add(folders[process])
    for path, learned in unplaced.union(*waiting.values()):
        for each in (f"{folder}/{path}" for folder in every_folder):
            yield each, "read" if learned == "read" and os.access(each, os.F_OK) else "tried"


def _learned(call: str, error: str | None, line: str) -> str:
    if error:  # For `execve` it may be the interpreter that is missing.
        return "absent" if error in _NOT_THERE and call != "execve" else "tried"
    if call == "getdents64" or (call in _OPENS and "O_DIRECTORY" not in line and "O_PATH" not in line):
        return "read"
    # These succeed on a link that leads nowhere, too.
    return "tried" if call.startswith(("readlink", "lstat")) or "NOFOLLOW" in line else "found"


@functools.cache
def _target(path: str) -> str | None:
    try:
        return os.readlink(path)  # noqa: PTH115
    except OSError:
        return None


def entering(path: str, roots: Sequence[str]) -> str | None:
    """The path from where it enters a root. Links inside are left for the host, so that it sees one retargeted."""
    here, pending, links = "", [part for part in reversed(path.split("/")) if part not in ("", ".")], 0
    while pending and links <= _MAX_LINKS:
        part = pending.pop()
        if part == "..":
            here = here.rpartition("/")[0]
        elif (inner := f"{here}/{part}") in roots:
            return "/".join([inner, *reversed(pending)])
        elif (target := _target(inner)) is None:
            here = inner
        else:
            here, links = "" if target.startswith("/") else here, links + 1
            pending += [each for each in reversed(target.split("/")) if each not in ("", ".")]
    return None


def _without_detours(path: str) -> str:
    """The host does not follow a path out of the user's folder and back in."""
    plain, real = os.path.normpath(path), os.path.realpath(path)
    return plain if plain.startswith(MODEL) and os.path.realpath(plain) == real else real


def observe(lines: Iterable[str], roots: Sequence[str]) -> Seen:
    """The paths under `roots`, each with all that was learned: `absent`, `tried`, `found` or `read`."""
    seen: dict[str, set[str]] = defaultdict(set)
    _target.cache_clear()
    for path, learned in set(_accesses(lines)):
        inside = entering(path, roots)
        if inside and inside.startswith(f"{MODEL}/") and "/../" in f"{inside}/":
            inside = entering(_without_detours(inside), roots)
        if inside:
            seen[inside].add(learned)
    return {name: sorted(learned) for name, learned in seen.items()}


def leave(kind: str, status: int) -> NoReturn:
    if status < 0:  # It had no chance to say so itself.
        protocol.report({"failure": f"the {kind} {protocol.describe_exit(status)}"})
    sys.exit(status)
