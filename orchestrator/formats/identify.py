"""Says what a file is, and opens it as that or explains why not.

A reader is imported when it is needed, since that takes longer than most files take to read.
"""

from __future__ import annotations

import mmap
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from orchestrator.errors import InputError, Location
from orchestrator.formats import etdump
from orchestrator.formats.flatbuffer import Bytes, Damaged

if TYPE_CHECKING:
    from orchestrator.formats import etrecord, instructions, pte
    from orchestrator.results.exports import Arena

T = TypeVar("T")

DESCRIPTIONS = {
    "pte": "an ExecuTorch program",
    "etdump": "an ETDump trace",
    "etrecord": "an ETRecord",
    "bpte": "a bundled program, which wraps a .pte with test cases",
    "ptd": "a weights file (.ptd), which belongs beside a .pte",
}
_IDENTIFIERS = {"pte": (4, b"ET12"), "bpte": (4, b"BP08"), "ptd": (4, b"FT01"), "etdump": (8, b"ED00")}
_DEFAULT_PTD = "_default_external_constant.ptd"  # ExecuTorch's name for it, unless told another.
_COPY_AGAIN = "Copy the file again, or make it anew."


def identify(path: Path) -> str:
    """One of `DESCRIPTIONS`. A file of no known format is an InputError."""
    at = Location(path)
    if not path.is_file():
        raise InputError("not a file" if path.exists() else "no such file", "Check the path.", at)
    try:
        with path.open("rb") as file:
            head = file.read(64)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", "Check its permissions.", at) from error
    for name, (offset, identifier) in _IDENTIFIERS.items():
        if head[offset : offset + 4] == identifier:
            return name
    if not head:
        raise InputError("the file is empty", _COPY_AGAIN, at)
    if head.startswith(b"version https://git-lfs"):
        raise InputError("this is a Git LFS pointer, not the file itself", "Run `git lfs pull`.", at)
    if head.startswith(b"PK"):
        if "ETRECORD_V0" in zip_members(path):
            return "etrecord"
        raise InputError("this is a zip archive, such as a PyTorch checkpoint", "Export it to a .pte.", at)
    raise InputError("not a .pte, ETDump, ETRecord, .bpte or .ptd file", "Check the path.", at)


def zip_members(path: Path) -> list[str]:
    """Names only: an ETRecord holds pickles, which the host never loads."""
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
        raise InputError("this zip archive is damaged", _COPY_AGAIN, Location(path)) from error


def read_pte(path: Path) -> pte.Program:
    from orchestrator.formats import pte

    return _read(path, "pte", pte.parse)


def read_arenas(path: Path) -> tuple[Arena, ...]:
    from orchestrator.formats import pte

    return _read(path, "pte", pte.parse_arenas)


def read_instructions(path: Path) -> tuple[instructions.Method, ...]:
    from orchestrator.formats import instructions

    return _read(path, "pte", instructions.parse)


def weights_of(path: Path) -> Path | None:
    """The .ptd beside a .pte that holds its weights, if it needs one. If none does, that is an InputError.

    It has the .pte's name, or ExecuTorch's default name, or is the only one that holds them all.
    """
    from orchestrator.formats import ptd

    namesake = path.with_suffix(".ptd")
    needed = _read(path, "pte", ptd.parse_needed_keys)
    if not needed:
        return namesake if namesake.is_file() else None
    named = [file for file in (namesake, path.with_name(_DEFAULT_PTD)) if file.is_file()]
    beside = named or sorted(file for file in path.parent.glob("[!.]*.ptd") if file.is_file())
    fitting = [file for file in beside if needed <= _read(file, "ptd", ptd.parse_keys)]
    if len(fitting) == 1 or (fitting and named):
        return fitting[0]
    if fitting:
        cause = f"its weights could be those of {' or '.join(file.name for file in fitting)}"
    elif beside:
        cause = f"its weights are in a .ptd, and not all are in {' or '.join(file.name for file in beside)}"
    else:
        cause = f"its weights are in a .ptd, and neither {namesake.name} nor {_DEFAULT_PTD} is beside it"
    raise InputError(
        cause, f"Put the one .ptd that was exported with it beside it, as {namesake.name}.", Location(path)
    )


def read_bundle(path: Path) -> pte.BundledProgram:
    from orchestrator.formats import pte

    return _read(path, "bpte", pte.parse_bundle)


def read_etdump(path: Path) -> etdump.Trace:
    return _read(path, "etdump", etdump.parse)


def read_etrecord(path: Path) -> dict[str, dict[int, etrecord.Instruction]]:
    from orchestrator.formats import etrecord

    return _read(path, "etrecord", lambda _: etrecord.parse(path))


def _read(path: Path, expected: str, parse: Callable[[Bytes], T]) -> T:
    at = Location(path)
    found = identify(path)
    if found != expected:
        raise InputError(f"this is {DESCRIPTIONS[found]}", f"Give {DESCRIPTIONS[expected]} instead.", at)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            return parse(data)
        except Damaged as error:
            raise InputError(f"this {expected} file is damaged: {error}", _COPY_AGAIN, at) from error
