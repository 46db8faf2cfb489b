"""Looks for a model's backends and operators in an app's native code, which is never loaded or run.

Each registers under its name, so one whose name is nowhere in the code is not in it.
"""

from __future__ import annotations

import io
import itertools
import os
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from orchestrator.backends import BACKENDS
from orchestrator.errors import InputError, Location
from orchestrator.formats.shipment import Shipment
from orchestrator.report.text import counted
from orchestrator.shipping.findings import Findings

_ZIP = b"PK"
_ELF = b"\x7fELF"
_OTHER_CODE = (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe\0\0\0", b"!<arch>\n")  # Mach-O, several of those, and `ar`.
_MACHINES = {0x03: "x86", 0x28: "32-bit Arm", 0x3E: "x86_64", 0xB7: "arm64"}
# The code of an Apple app or framework has its folder's name.
_LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib|a)$|(?:^|/)(?P<name>[^/]{1,200})\.(app|framework)/(?P=name)$")
_LINKED = re.compile(rb"lib[\w.+-]{1,100}?\.so(?:\.\d+){0,3}(?=\0)")
_RUNTIME = re.compile(r"libexecutorch(_core)?\.so")
_EMBEDDED_PROGRAM = (b"ET12eh00\x18\0\0\0", b"ET12eh00\x20\0\0\0")

_CHUNK = 1 << 22
_OVERLAP = 1 << 10
# A real APK's index is a few megabytes, and its code shrinks to about a third.
_MOST_INDEX = 16 << 20
_MOST_CODE = 2 << 30
_MOST_RATIO = 50
_LEAST_SUSPECT = 64 << 20
_MOST_LIBRARIES = 5000

_OPTIONS = {backend.delegate: backend.cmake_option for backend in BACKENDS.values() if backend.cmake_option}
_DOWNLOAD_AGAIN = "Download it or build it again."


@dataclass
class _Code:
    """What was found in all the code for one kind of processor. `linked` are the libraries that it names."""

    names: set[str] = field(default_factory=set)
    linked: set[str] = field(default_factory=set)
    has_executorch: bool = False
    holds_a_program: bool = False


class _Search:
    """`pte` is the start of the model's file."""

    def __init__(self, shipped: Shipment, pte: bytes, follows_links: bool) -> None:
        self._follows_links = follows_links
        self.by_machine: dict[str, _Code] = defaultdict(_Code)
        self._names: dict[str, set[str]] = defaultdict(set)  # By namespace, which most of the code never mentions.
        for name in (*shipped.backends, *shipped.operators):
            self._names["".join(name.partition("::")[:2])].add(name)
        self._programs = (*_EMBEDDED_PROGRAM, pte)

    def read(self, file: IO[bytes]) -> _Code | None:
        """To its end, a piece at a time. None if it is no native code."""
        data = file.read(64)
        if not (machine := _machine(data)):
            return None
        code = self.by_machine[machine]
        while chunk := file.read(_CHUNK):
            data = data[-_OVERLAP:] + chunk
            for namespace, names in self._names.items():
                if (missing := names - code.names) and namespace.encode() in data:
                    code.names.update(name for name in missing if name.encode() + b"\0" in data)
            if self._follows_links:
                code.linked.update(map(bytes.decode, _LINKED.findall(data)))
            code.has_executorch |= b"executorch" in data
            code.holds_a_program |= any(start in data for start in self._programs)
        return code


def _machine(head: bytes) -> str | None:
    if head.startswith(_ELF):
        number = int.from_bytes(head[18:20], "little")
        return _MACHINES.get(number, f"machine {number}")
    return "static or Apple" if head.startswith(_OTHER_CODE) else None


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(64)


def is_archive(path: Path) -> bool:
    return path.is_file() and (path.suffix.lower() in (".aar", ".apk", ".aab", ".ipa") or _head(path).startswith(_ZIP))


def is_code(path: Path) -> bool:
    return path.is_file() and _machine(_head(path)) is not None


def check_archive(path: Path, folder: Path, shipped: Shipment, findings: Findings) -> None:
    search = _Search(shipped, _head(folder / shipped.pte), follows_links=False)
    try:
        with _Guarded(io.FileIO(path)) as file, zipfile.ZipFile(file) as archive:
            for member in _libraries_of(archive, path.stat().st_size):
                with archive.open(member) as library:
                    search.read(library)
                    while library.read(_CHUNK):  # Of one that is no code. Its checksum tells if that is damage.
                        pass
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OSError, OverflowError) as error:
        raise InputError(f"this archive is damaged: {error}", _DOWNLOAD_AGAIN, Location(path)) from error
    _judge(search, str(path), shipped, findings)


class _Guarded(io.BufferedReader):
    """`zipfile` reads an archive's whole index at once, whatever size the archive claims for it."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > _MOST_INDEX:
            raise zipfile.BadZipFile("its index is larger than that of any app")
        return super().read(size)


def _libraries_of(archive: zipfile.ZipFile, size: int) -> list[zipfile.ZipInfo]:
    """A member yields no more than the size that it claims, so these limits bound the work."""
    members = [member for member in archive.infolist() if _LIBRARY.search(member.filename)]
    members = [member for member in members if not member.filename.startswith("__MACOSX/")]
    members.sort(key=lambda member: member.header_offset)
    neighbours = itertools.pairwise(members)
    overlap = any(one.header_offset + one.compress_size >= other.header_offset for one, other in neighbours)
    if overlap or len(members) > _MOST_LIBRARIES:
        raise zipfile.BadZipFile("it lists more libraries than it can hold")
    claimed = sum(member.file_size for member in members)
    if claimed > min(_MOST_CODE, max(_LEAST_SUSPECT, _MOST_RATIO * size)):
        raise zipfile.BadZipFile(f"its {size:,} bytes claim to hold {claimed:,} bytes of code")
    for member in members:
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
            raise zipfile.BadZipFile(f"{member.filename} is encrypted, or is compressed as no app's files are")
    return members


def check_files(paths: Sequence[Path], folder: Path, shipped: Shipment, findings: Findings) -> None:
    """Libraries, programs and folders of them, as the parts of one app. A file brings the libraries that it names."""
    search = _Search(shipped, _head(folder / shipped.pte), follows_links=True)
    pending = [file for path in paths for file in (_code_in(path) if path.is_dir() else [path])]
    homes = [home for path in paths if path.is_file() for home in (path.parent, path.parent / "lib")]
    seen = set()
    while pending:
        if (path := pending.pop().resolve()) in seen:
            continue
        seen.add(path)
        with path.open("rb") as file:
            code = search.read(file)
        named = (home / name for home in homes for name in (code.linked if code else ()))
        pending += filter(is_code, named)
    where = ", ".join(map(str, paths))
    for code in search.by_machine.values():
        runtime = {name for name in code.linked if _RUNTIME.match(name)}
        is_elsewhere = runtime and not any(_RUNTIME.match(path.name) for path in seen)
        if is_elsewhere and not code.names >= {*shipped.backends, *shipped.operators}:
            message = f"{where}: it loads {min(runtime)}, which is not beside it"
            raise InputError(message, "Give each of its libraries with --against too, or their folder.")
    _judge(search, where, shipped, findings)


def _code_in(folder: Path) -> Iterator[Path]:
    for parent, _, names in os.walk(folder):
        yield from filter(is_code, (Path(parent, name) for name in sorted(names)))


def _judge(search: _Search, where: str, shipped: Shipment, findings: Findings) -> None:
    """An app often has other code for more processors than ExecuTorch is built for."""
    if not search.by_machine:
        remedy = "Give the AAR, APK or library that holds ExecuTorch, or a file that lists the app's dependencies."
        raise InputError(f"{where}: it holds no native code", remedy)
    judged = {machine: code for machine, code in search.by_machine.items() if code.has_executorch or code.names}
    if not judged:
        needs = f", and so none of {', '.join(shipped.backends)}" * bool(shipped.backends)
        findings.add("backend", f"{where}: it holds no ExecuTorch{needs}", "Add ExecuTorch to the app.")
        return
    if others := sorted(search.by_machine.keys() - judged.keys()):
        findings.notes.append(f"{where} has no ExecuTorch for {' or '.join(others)}, so the model cannot run there.")
    for machine, code in sorted(judged.items()):
        _judge_machine(code, f"{where}: its {machine} code", shipped, findings)


def _judge_machine(code: _Code, subject: str, shipped: Shipment, findings: Findings) -> None:
    backends = [name for name in shipped.backends if name not in code.names]
    operators = [name for name in shipped.operators if name not in code.names]
    for name in backends:
        remedy = f"Link it into the app, from a build with {_OPTIONS[name]}=ON." if name in _OPTIONS else "Link it in."
        findings.add("backend", f"{subject} lacks the backend {name}", remedy)
    if operators:
        message = f"{subject} lacks the operator{'s' * (len(operators) > 1)} {', '.join(operators)}"
        findings.add("operator", message, "Link the kernel library that has them, or add them to the selective build.")
    if backends or operators:
        return
    if code.holds_a_program:
        message = f"{subject} has a .pte inside, which has these names whether or not the code does"
        findings.add("unknown", message, "Check against a build without the model.")
        return
    needs = f"{counted(len(shipped.backends), 'backend')} and {counted(len(shipped.operators), 'operator')}"
    findings.verified.append(f"{subject} has the model's {needs}.")
