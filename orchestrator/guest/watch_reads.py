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
_OPENS = {"open", "openat", "openat2", "execve"}


def _decode(escaped: str) -> str:
    return os.fsdecode(bytes.fromhex(escaped.replace("\\x", "")))


def _accesses(lines: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each call's name, and the path that it was made on."""
    folders: dict[str, str] = {}
    latest = os.getcwd()  # noqa: PTH109 - Paths stay text here: Path would drop a meaningful `.`.
    for line in lines:
        if not (match := _CALL.match(line)):
            continue
        process, call, descriptor, folder, name = match.groups()
        if descriptor == "AT_FDCWD":
            latest = folders[process] = _decode(folder)
        start = _decode(folder) if descriptor else folders.get(process, latest)
        path = os.path.join(start, _decode(name or ""))  # noqa: PTH118
        if call in ("chdir", "fchdir") and os.path.isdir(path):  # noqa: PTH112
            latest = folders[process] = os.path.realpath(path)
        yield call, path


def _without_detours(path: str) -> str:
    """Links are left for the host to follow, so that it sees one being retargeted, unless `..` crosses one."""
    plain, real = os.path.normpath(path), os.path.realpath(path)
    return plain if plain.startswith(ROOT) and os.path.realpath(plain) == real else real


def observe(lines: Iterable[str]) -> dict[str, str]:
    """Paths relative to the root, each with how much of it was seen: `absent`, `probed` or `read`."""
    seen: dict[str, str] = {}
    for call, path in set(_accesses(lines)):
        path = re.sub(r"/+(\./+)*", "/", path + "/").rstrip("/")
        if ROOT in path and ("/../" in f"{path}/" or not path.startswith(ROOT)):
            path = _without_detours(path)
        if not f"{path}/".startswith(f"{ROOT}/"):
            continue
        name, place = path.removeprefix(ROOT).lstrip("/") or ".", Path(path)
        if not os.access(place, os.F_OK):
            seen[name] = "absent"
        elif call == "getdents64" or (call in _OPENS and place.is_file()):
            seen[name] = "read"
        else:
            seen.setdefault(name, "probed")
    return seen


def main() -> None:
    watch = ["strace", "-f", "-qq", "-y", "-xx", "--seccomp-bpf", f"-o{TRACE}", "-esignal=none", "-everbose=none"]
    status = subprocess.call([*watch, "-etrace=%file,getdents64,fchdir", *sys.argv[1:]])
    with TRACE.open() as lines:
        (protocol.OUT / "reads.json").write_text(json.dumps(observe(lines), sort_keys=True))
    if status < 0:  # It had no chance to say so itself.
        protocol.report({"failure": f"the export {protocol.describe_exit(status)}"})
    sys.exit(status)


if __name__ == "__main__":
    main()
