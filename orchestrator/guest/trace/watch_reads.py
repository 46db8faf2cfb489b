"""Reads strace's account of a command: all that it learned about the files under some folders.

It watches system calls, so native code and subprocesses are seen too. A file that was looked for and
not found counts: the result may change once it exists. Of each path, a command may have learned:

read       its content, or a folder's listing
found      that it exists, with its type and size
absent     that it does not
no folder  that it is no folder, and perhaps that it is absent
target     a link's text
status     its times, inode and owner, or a listing in full and unsorted: see file_view.py
tried      something less, such as that there is a link, which may lead nowhere
"""

from __future__ import annotations

import functools
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from orchestrator.guest import protocol

Seen = dict[str, list[str]]

TRACE = Path("/tmp/.reads")
# A thread that looks for one of these says that its calls in between are our own.
PAUSE = "/.watcher/pause"
RESUME = "/.watcher/resume"
# Filtering by status keeps each call and its result on one line, however the threads interleave.
STRACE = (
    *("strace", "-f", "-q", "-y", "-xx", "--seccomp-bpf", "-esignal=none", "-everbose=none"),
    *("-etrace=%file,getdents64,?getdents,fchdir,fstat", "-estatus=!detached"),
)
# With -xx every path is printed as \xNN escapes, and with -y a descriptor is followed by <its path>.
_CALL = re.compile(r'(\d+) +(?:\+\+\+|(\w+)\((?:(\w+)<([\\x0-9a-f]*)>)?(?:, )?(?:"([\\x0-9a-f]*)")?)')
_RESULT = re.compile(r"\) += (?:-1 (\w+)|\d+<([\\x0-9a-f]*)>)?")
_OPENS = {"open", "openat", "openat2", "execve"}
_STATS = {"stat", "lstat", "fstat", "newfstatat", "statx"}
_ATTRIBUTES = {"getxattr", "lgetxattr", "listxattr", "llistxattr"}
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
    paused: set[str] = set()
    # Whatever opens a file asks for its status, to learn its size. Only another program may have used the rest.
    programs: set[str] = set()
    for line in lines:
        if not (match := _CALL.match(line)):
            continue
        process, call, descriptor, folder, name = match.groups()
        if call in (None, "chdir", "fchdir"):
            unplaced.update(waiting.pop(process, ()))
        if call is None:  # It has ended, and another may get its number.
            folders.pop(process, None)
            paused.discard(process)
            continue
        if descriptor == "AT_FDCWD":
            every_folder.add(here := decode(folder))
            folders[process] = here
            yield from ((f"{here}/{path}", learned) for path, learned in waiting.pop(process, ()))
        if (path := decode(name or "")) == PAUSE:
            paused.add(process)
        elif path == RESUME:
            paused.discard(process)
        if process in paused or call.startswith("symlink"):  # The first argument of that is only text.
            continue
        error, opened = result.groups() if (result := _RESULT.search(line, match.end())) else ("cut short", None)
        if call == "execve" and not error and not path.endswith("/cat"):
            programs.add(process)
        if call in _STATS and not path:
            learned = ["status"] if process in programs else []
        else:
            learned = _learned(call, error, line)
        start = "" if path.startswith("/") else decode(folder) if descriptor else folders.get(process)
        if start is None:
            waiting[process] += [(path, fact) for fact in learned]
        else:
            path = f"{start}/{path}"
            yield from ((path, fact) for fact in learned)
        if opened:  # Where its links led at the time.
            yield from ((decode(opened), fact) for fact in learned)
        if call in ("chdir", "fchdir") and not error:
            unplaced.update(waiting.pop(process, ()))
            folders.pop(process, None)
            if start is not None:
                folders[process] = os.path.realpath(path)
                every_folder.add(folders[process])
    for path, fact in unplaced.union(*waiting.values()):
        for guess in (f"{folder}/{path}" for folder in every_folder):
            yield guess, fact if fact in ("read", "status") and os.access(guess, os.F_OK) else "tried"


def _learned(call: str, error: str | None, line: str) -> list[str]:
    # With `execve` it may be the interpreter that is missing. A test for X_OK is a search, as of PATH.
    if error == "ENOENT" and call != "execve" and "X_OK" not in line:
        return ["no folder" if "O_DIRECTORY" in line else "absent"]
    if error:
        return ["tried"]
    if call.startswith("readlink"):
        return ["target"]
    if call.startswith("getdents"):
        return ["read", "status"]
    if call in _OPENS and "O_DIRECTORY" not in line and "O_PATH" not in line:
        return ["read"]
    found = "tried" if call.startswith(("lstat", "lgetxattr", "llistxattr")) or "NOFOLLOW" in line else "found"
    return [found, "status"] if call in _STATS or call in _ATTRIBUTES else [found]


@functools.cache
def _target(path: str) -> str | None:
    try:
        return os.readlink(path)  # noqa: PTH115
    except OSError:
        return None


def entering(path: str, roots: Sequence[str]) -> str | None:
    """The path from where it enters a root. Links inside are left for the host, so that it sees one retargeted."""
    here = ""
    pending = [part for part in reversed(path.split("/")) if part not in ("", ".")]
    links = 0
    while pending and links <= _MAX_LINKS:
        part = pending.pop()
        if part == "..":
            here = here.rpartition("/")[0]
        elif (inner := f"{here}/{part}") in roots:
            return "/".join([inner, *reversed(pending)])
        elif (target := _target(inner)) is None:
            here = inner
        else:
            here = "" if target.startswith("/") else here
            links = links + 1
            pending += [name for name in reversed(target.split("/")) if name not in ("", ".")]
    return None


def _without_detours(path: str, learned: str, roots: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Paths in the roots that hold no `..`. Where one leads depends on what comes before it, so that counts too."""
    while inside := entering(path, roots):
        before, dots, after = f"{inside}/".partition("/../")
        if not dots:
            yield inside, learned
            return
        if not os.path.isdir(before):  # noqa: PTH112
            yield before, "no folder" if learned in ("absent", "no folder") else "tried"
            return
        yield before, "tried"
        path = f"{os.path.realpath(before).rpartition('/')[0]}/{after}"


def observe(lines: Iterable[str], roots: Sequence[str]) -> Seen:
    """The paths under `roots`, each with all that was learned of it."""
    seen: dict[str, set[str]] = defaultdict(set)
    _target.cache_clear()
    for access in set(_accesses(lines)):
        for path, learned in _without_detours(*access, roots):
            seen[path].add(learned)
    return {name: sorted(learned) for name, learned in seen.items()}


def leave(kind: str, status: int) -> NoReturn:
    if status < 0:  # It had no chance to say so itself.
        protocol.report(
            {"failure": f"the {kind} {protocol.describe_exit(status)}", "kind": protocol.kind_of_exit(status)}
        )
    sys.exit(status)
