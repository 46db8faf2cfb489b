"""Opens an output folder for a command, and refuses it if the command would replace a file of the user's."""

from __future__ import annotations

import errno
import json
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator import files
from orchestrator.errors import InputError, Location
from orchestrator.evaluate import result_files
from orchestrator.places import PathLike
from orchestrator.plan import layout
from orchestrator.plan.selection import Selection

_REVISIONS = tuple(f"*-{'[0-9a-f]' * 12}{suffix}" for suffix in ("", "-dirty"))
_BUILT = ("images/", *(f"{revision}/" for revision in _REVISIONS))
_BASELINE = "gate-baseline.json"

# What each command may write at the top of its folder.
NAMES = {
    "matrix": (*result_files.RESULT_FILES, _BASELINE, *_BUILT),
    "build": _BUILT,
    "compat": ("compat.json", *_BUILT),
    "debug": ("debug.json", *_BUILT),
    "tune": ("tune.json", "tune.svg", "ranking.log", *_BUILT),
    "verify": ("verify.json", "differences/", *_BUILT),
    "bisect": ("bisect.json", "bisect.lock", "bug-report.md", "plot.svg", ".unfinished-*.json", *_BUILT),
    "mlia": ("mlia-[0-9]*.json", "mlia.log", "model-explorer-[0-9]*/"),
    "render": (),  # A folder an image, once the images are known.
}

# By the name of each of our JSON files: keys that it always has, and the files that are written with it.
_DOCUMENTS = {
    result_files.RESULTS: ({"version", "cells", "comparisons", "steps"}, result_files.RESULT_FILES),
    _BASELINE: ({"version", "cells", "comparisons", "steps"}, ()),
    "analysis.json": ({"version", "cells", "comparisons", "left_out"}, result_files.ANALYSIS_FILES),
    "compat.json": ({"version", "pairings", "steps"}, ()),
    "debug.json": ({"version", "cells", "steps"}, ()),
    "tune.json": ({"version", "best", "tried"}, ("tune.svg", "ranking.log")),
    "verify.json": ({"steps", "directory"}, ()),
    "bisect.json": ({"version", "first", "suspects"}, ("bug-report.md", "plot.svg")),
    "mlia-0.json": ({"schema_version", "results"}, ("mlia.log", "model-explorer-0/**/*")),
}
_IN_A_REVISION = ("runners/**/*", "packages/**/*", "out_*/artifacts/*", "out_*/firmware/**/*", "out_*/runs/*/*/**/*")
# Packages are left out: their names hold their versions, so none is ever replaced, and a user may have added one.
_IN_A_CONTEXT = ("Dockerfile", "rootfs.tar", "counter.c", "in/**/*", "src/**/*")
_IN_THE_BASE = b"from locked packages and no registry"


def output_folder(out: PathLike | None, selection: Selection, command: str = "matrix") -> Path:
    """Made now, so that a folder that cannot be used is known before any work is done."""
    layout.check_names(selection)
    default = Path("out", selection.manifest.path.stem)
    return made_folder(default, selection.manifest.out if out is None else out, command)


def own_folder(out: PathLike | None, selection: Selection, name: str) -> Path:
    """By default beside the results of `matrix`, which it leaves alone. `name` is a command's, or a shard's."""
    command = name if name in NAMES else "matrix"
    if out is None:
        out = made(Path("out", selection.manifest.path.stem), selection.manifest.out, ()) / name
    return output_folder(out, selection, command)


def made_folder(default: Path, out: PathLike | None, command: str = "matrix") -> Path:
    return made(default, out, NAMES[command])


def made(default: Path, out: str | os.PathLike[str] | None, names: Collection[str]) -> Path:
    """`out`, or else `default`. Call it before any work, since it fails if the folder cannot be used for `names`."""
    folder = default if out is None else Path(out)
    try:
        for parent in reversed(default.parents[:-1] if out is None and not default.is_absolute() else ()):
            files.make_ours(parent)
            if files.is_ours(parent):
                _open(parent.resolve(), ())
        files.make_ours(folder)
        if not os.access(folder, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        _open(folder.resolve(), names)
    except OSError as error:
        raise InputError(
            f"cannot be the output folder: {error.strerror}", "Choose another --out.", Location(folder)
        ) from error
    return folder.resolve()


def _open(folder: Path, names: Collection[str]) -> None:
    documents = {name: document for name in _DOCUMENTS if (document := _document(folder / name))}
    adopted = [folder / name for name in documents]
    if not (folder / files.LEDGER).exists():
        adopted += _recognised(folder, documents)
    files.open_ledger(folder, names, adopted)


def _recognised(folder: Path, documents: dict[str, dict[str, Any]]) -> Iterator[Path]:
    """Our output in a folder with no ledger: an earlier release's, or a CI artifact that lost its hidden files."""
    patterns = [pattern for name in documents for pattern in _DOCUMENTS[name][1]]
    patterns += [f"{revision}/{pattern}" for revision in _REVISIONS for pattern in _IN_A_REVISION]
    patterns.append(".unfinished-*.json")
    if files.is_ours(folder / "differences"):
        patterns.append("differences/**/*")
    if _mentions(folder / "bisect.lock", b"Written by `orchestrator lock`"):
        patterns.append("bisect.lock")
    if files.is_ours(folder):
        patterns += ["images", *_REVISIONS, "mlia.log"]
    for pattern in patterns:
        yield from folder.glob(pattern)
    yield from (path for path in folder.glob("images/*.intoto.json") if _mentions(path, b"urn:orchestrator:"))
    yield from _rendered(folder)
    if analysis := documents.get("analysis.json"):
        for cell in analysis["cells"]:
            place = folder / os.path.relpath(cell["directory"], analysis["directory"])
            yield from (place / name for name in result_files.ANALYSIS_TABLES if (place / name).exists())


def _rendered(folder: Path) -> Iterator[Path]:
    if any(_mentions(dockerfile, _IN_THE_BASE) for dockerfile in folder.glob("base*/Dockerfile")):
        for dockerfile in folder.glob("*/Dockerfile"):
            if _mentions(dockerfile, _IN_THE_BASE) or _mentions(dockerfile, b"localhost/orchestrator/"):
                yield from (path for pattern in _IN_A_CONTEXT for path in dockerfile.parent.glob(pattern))


def _document(path: Path) -> dict[str, Any] | None:
    """None unless it is the JSON that we write under that name."""
    with suppress(OSError, ValueError, RecursionError):
        if path.is_file() and not path.is_symlink():
            document = json.loads(path.read_bytes())
            if isinstance(document, dict) and _DOCUMENTS[path.name][0] <= document.keys():
                return document
    return None


def _mentions(path: Path, phrase: bytes) -> bool:
    with suppress(OSError):
        return phrase in path.read_bytes()
    return False
