"""What pure functions returned, kept so that a cached run neither repeats them nor imports what they need.

A memo is a file named by the function, its arguments and the installed code. It holds a checksum and then a pickle.
It is never needed: one that is absent or damaged is worked out again. Memos stay on this machine.
"""

from __future__ import annotations

import dataclasses
import functools
import importlib.util
import io
import json
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any, TypeVar, TypeVarTuple, cast

from orchestrator import digests, documents, files

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# Those that a remembered function may use.
_LIBRARIES = ("numpy", "pydantic", "yaml")
_IN_MEMORY = 64


class Memos:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._read = functools.lru_cache(_IN_MEMORY)(_read)

    def call(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """What `function` returns for `arguments`. Callers share the value, so they must not change it.

        `function` is at the top of its module, and depends on nothing else. So a path among the arguments must be a
        blob's. Arguments and value are plain data, or orchestrator's dataclasses. An exception is not remembered.
        """
        call = json.dumps([_CODE, function.__module__, function.__qualname__, arguments], default=_as_json)
        path = self._folder / digests.of_bytes(call.encode())
        with suppress(OSError, pickle.UnpicklingError):
            return cast(T, self._read(path))
        value = function(*arguments)
        with suppress(OSError), files.replacing(path) as partial:
            data = pickle.dumps(value)
            partial.write_bytes(_checksum(path, data) + b"\n" + data)
        return value


def _read(path: Path) -> object:
    checksum, _, data = path.read_bytes().partition(b"\n")
    if checksum != _checksum(path, data):
        raise pickle.UnpicklingError("it is damaged")
    os.utime(path)  # For `store gc`.
    return _DataUnpickler(io.BytesIO(data)).load()


def _checksum(path: Path, data: bytes) -> bytes:
    return digests.of_chunks([path.name.encode(), data]).encode()


class _DataUnpickler(pickle.Unpickler):
    """A store may be restored from elsewhere, so a memo can name no function to run."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("orchestrator.") and "__main__" not in module:
            found = super().find_class(module, name)
            if dataclasses.is_dataclass(found):
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is not data")


def _as_json(value: Any) -> object:
    if isinstance(value, bytes):
        return {"sha256": digests.of_bytes(value)}
    if isinstance(value, PurePath):
        return str(value)
    return {type(value).__name__: documents.fields_of(value)}


def _code() -> str:
    """Changes with any edit or upgrade. As with Python's own bytecode, a file is known by its size and times."""
    libraries = [spec.origin for spec in map(importlib.util.find_spec, _LIBRARIES) if spec and spec.origin]
    stamps = []
    for path in [*libraries, *sorted(_sources(str(Path(__file__).parents[1])))]:
        with suppress(FileNotFoundError):  # An editor's own file may be a link to nothing.
            status = os.stat(path)  # noqa: PTH116
            stamps.append([path, status.st_size, status.st_mtime_ns, status.st_ctime_ns])
    return digests.of_json([sys.version, stamps])


def _sources(folder: str) -> Iterator[str]:
    for entry in os.scandir(folder):
        if entry.name.endswith(".py"):
            yield entry.path
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _sources(entry.path)


# Taken now, so that it describes the code that this process runs even if the files are replaced later.
_CODE = _code()
