"""The C and C++ that an experiment builds into its runner."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator import places
from orchestrator.errors import InputError, Location, suggest
from orchestrator.manifest.reader import Manifest

_COMPILED = (".c", ".cc", ".cpp", ".cxx")
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\r\n\0]{1,255})[">]', re.MULTILINE)


@dataclass(frozen=True)
class OwnCode:
    """All names are relative to the folder that holds every file, so that they stay the same when a project moves.

    `files` has the headers too. `folders` are those that were named, in which includes are looked for.
    """

    files: Mapping[str, Path] = field(default_factory=dict, hash=False)
    sources: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()
    program: str | None = None
    traces: bool = True

    @property
    def request(self) -> dict[str, object]:
        return {"sources": [*self.sources], "folders": [*self.folders], "program": self.program, "traces": self.traces}


def of(manifest: Manifest, name: str) -> OwnCode:
    experiment = manifest.spec.experiments[name]
    base = manifest.path.parent.resolve()
    sources = dict[Path, None]()
    folders = list[Path]()
    program = None
    for index, text in enumerate(experiment.sources or ()):
        at = manifest.at("experiments", name, "sources", index)
        if os.path.isdir(path := _path(base, text)):  # noqa: PTH112 - Path.is_dir raises on a name that is too long.
            folders.append(path)
            sources |= dict.fromkeys(_in_folder(path, text, at))
        else:
            sources[_compiled(path, at)] = None
    if experiment.program:
        program = _compiled(_path(base, experiment.program.file), manifest.at("experiments", name, "program"))
        sources.pop(program, None)
    if not (sources or program):
        return OwnCode()
    files = _with_headers([*sources, *filter(None, [program])], folders, manifest.at("experiments", name))
    root = Path(os.path.commonpath([*(file.parent for file in files), *folders]))
    names = {path: path.relative_to(root).as_posix() for path in (*files, *folders)}
    if unfit := [relative for relative in names.values() if re.search(r"[;$\\\"\[\]]", relative)]:
        raise InputError(f"CMake cannot take the name {unfit[0]!r}", "Rename it.", manifest.at("experiments", name))
    return OwnCode(
        files={names[path]: path for path in files},
        sources=tuple(sorted(names[path] for path in sources)),
        folders=tuple(names[path] for path in folders),
        program=names[program] if program else None,
        traces=not experiment.program or "trace" in experiment.program.writes,
    )


def _path(base: Path, text: str) -> Path:
    """Links are kept, since a compiler looks for a header beside the name that it was given."""
    return Path(os.path.normpath(base / places.expanded(text)))


def _in_folder(folder: Path, text: str, at: Location) -> Iterator[Path]:
    visible = [
        file
        for file in sorted(folder.rglob("*"))
        if file.is_file()
        and not any(part.startswith(".") or part == "CMakeFiles" for part in file.relative_to(folder).parts)
    ]
    if not any(file.suffix in (*_COMPILED, ".h", ".hpp") for file in visible):
        raise InputError(f"the folder '{text}' holds no C or C++ file", "Name one that does.", at)
    return (file for file in visible if file.suffix in _COMPILED)


def _compiled(path: Path, at: Location) -> Path:
    if not os.path.isfile(path):  # noqa: PTH113
        beside = [*path.parent.iterdir()] if os.path.isdir(path.parent) else []  # noqa: PTH112
        known = sorted(file.name for file in beside if file.suffix in _COMPILED)
        remedy = suggest(path.name, known) if known else "Write a path relative to the manifest."
        raise InputError(f"no such source file: {path}", remedy, at)
    if path.suffix not in _COMPILED:
        remedy = (
            f"Name a file that ends in {', '.join(_COMPILED)}. The headers that it includes are found by themselves."
        )
        raise InputError(f"{path.name} is not a C or C++ source", remedy, at)
    return path


def _with_headers(sources: list[Path], folders: list[Path], at: Location) -> list[Path]:
    """The build sees these alone. So a header that this misses is an error there, and never a stale result."""
    found = dict.fromkeys(sources)
    pending = list(sources)
    while pending:
        try:
            text = (path := pending.pop()).read_text("utf-8-sig", "surrogateescape")
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}", "Check its permissions.", at) from error
        for name in (name for name in _INCLUDE.findall(text) if not name.startswith("/")):
            for header in (Path(os.path.normpath(folder / name)) for folder in (path.parent, *folders)):
                if header not in found and header.is_file():
                    found[header] = None
                    pending.append(header)
    return list(found)
