"""Runs a command and lists in /out/reads.json all that it learned about the files under /model.

It watches system calls, so native code and subprocesses are seen too. A file that was looked for and
not found counts: the result may change once it exists.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.guest import protocol
else:
    import protocol

ROOT = "/model"
TRACE = Path("/tmp/.reads")

# With -xx every path is printed as \xNN escapes, and with -y a descriptor is followed by <its path>.
_CALL = re.compile(r'(\d+) +(\w+)\((?:(\w+)<([\\x0-9a-f]*)>)?(?:, )?(?:"([\\x0-9a-f]*)")?')
_RESULT = re.compile(r"\) += (?:-1 (\w+))?")
_OPENS = {"open", "openat", "openat2", "execve"}
_NOT_THERE = {"ENOENT", "ENOTDIR", "ELOOP"}


def _decode(escaped: str) -> str:
    return os.fsdecode(bytes.fromhex(escaped.replace("\\x", "")))


def _accesses(lines: Iterable[str]) -> Iterator[tuple[str, str]]:
    """The path of each call, and what the call learned of it."""
    folders: dict[str, str] = {}
    latest = os.getcwd()  # noqa: PTH109 - Paths stay text here: Path would drop a meaningful `.`.
    for line in lines:
        if not (match := _CALL.match(line)):
            continue
        process, call, descriptor, folder, name = match.groups()
        error = result[1] if (result := _RESULT.search(line)) else "cut short"
        if descriptor == "AT_FDCWD":
            latest = folders[process] = _decode(folder)
        start = _decode(folder) if descriptor else folders.get(process, latest)
        path = os.path.join(start, _decode(name or ""))  # noqa: PTH118
        if call in ("chdir", "fchdir") and not error:
            latest = folders[process] = os.path.realpath(path)
        yield path, _learned(call, error, line)


def _learned(call: str, error: str | None, line: str) -> str:
    if error:  # For `execve` it may be the interpreter that is missing.
        return "absent" if error in _NOT_THERE and call != "execve" else "tried"
    if call == "getdents64" or (call in _OPENS and "O_DIRECTORY" not in line and "O_PATH" not in line):
        return "read"
    # These succeed on a link that leads nowhere, too.
    return "tried" if call.startswith(("readlink", "lstat")) or "NOFOLLOW" in line else "found"


def _without_detours(path: str) -> str:
    """Links are left for the host to follow, so that it sees one being retargeted, unless `..` crosses one."""
    plain, real = os.path.normpath(path), os.path.realpath(path)
    return plain if plain.startswith(ROOT) and os.path.realpath(plain) == real else real


def observe(lines: Iterable[str]) -> dict[str, list[str]]:
    """Paths relative to the root, each with all that was learned: `absent`, `tried`, `found` or `read`."""
    seen: dict[str, set[str]] = {}
    for path, learned in set(_accesses(lines)):
        path = re.sub(r"/+(\./+)*", "/", path + "/").rstrip("/")
        if ROOT in path and ("/../" in f"{path}/" or not path.startswith(ROOT)):
            path = _without_detours(path)
        if f"{path}/".startswith(f"{ROOT}/"):
            seen.setdefault(path.removeprefix(ROOT).lstrip("/") or ".", set()).add(learned)
    return {name: sorted(learned) for name, learned in seen.items()}


def main() -> None:
    watch = ["strace", "-f", "-qq", "-y", "-xx", "--seccomp-bpf", f"-o{TRACE}", "-esignal=none", "-everbose=none"]
    # Filtering by status keeps each call and its result on one line, however the threads interleave.
    status = subprocess.call([*watch, "-etrace=%file,getdents64,fchdir", "-estatus=!detached", *sys.argv[1:]])
    with TRACE.open() as lines:
        (protocol.OUT / "reads.json").write_text(json.dumps(observe(lines), sort_keys=True))
    if status < 0:  # It had no chance to say so itself.
        protocol.report({"failure": f"the export {protocol.describe_exit(status)}"})
    sys.exit(status)


if __name__ == "__main__":
    main()
