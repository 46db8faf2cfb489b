"""A shipped folder: what its `shipment.json` says, and whether its files are still those that were shipped.

The provenance has the hash of each file that describes or holds the model, and a signature covers the provenance.
`SHA256SUMS` repeats those hashes for `sha256sum`, and adds those of the provenance and its signature.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from orchestrator import digests
from orchestrator.errors import InputError, Location

DOCUMENT = "shipment.json"
README = "README.md"
PROVENANCE = "provenance.intoto.json"
ENVELOPE = "provenance.dsse.json"
SUMS = "SHA256SUMS"

_VERSION = 1
_MOST_TEXT = 8 << 20
_PART = "[A-Za-z0-9_][A-Za-z0-9_.-]{0,200}"
_NAME = f"{_PART}(?:/{_PART}){{0,3}}"  # None leads out of the folder.
_COPY_AGAIN = "Copy the whole folder again, or have it shipped again."

FileName = Annotated[str, Field(pattern=rf"^{_NAME}$")]
Size = Annotated[int, Field(ge=0)]
Tolerance = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Value(_Frozen):
    """An input or output of a method. Where a dimension is dynamic, `shape` has its greatest size."""

    kind: str
    dtype: str | None
    shape: tuple[Size, ...]
    dim_order: tuple[Size, ...]


class Method(_Frozen):
    name: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    planned_bytes: int


class Dimension(_Frozen):
    """`axes` are by the name or position of each input that has it."""

    axes: dict[str, tuple[int, ...]]
    min: int
    max: int
    multiple_of: int


class Packages(_Frozen):
    """What an app depends on to get the matching runtime. None where nothing published matches."""

    maven: str | None = None
    swift: str | None = None
    pip: str | None = None


class TestInput(_Frozen):
    """A tensor takes the values of `file`, again and again until it is full."""

    file: FileName
    shape: tuple[Size, ...]


class TestOutput(_Frozen):
    """`file` has every `step`th of the `count` values of output `index`, from the first."""

    index: Size
    file: FileName
    count: Size
    step: Annotated[int, Field(ge=1)]
    atol: Tolerance
    rtol: Tolerance


class Test(_Frozen):
    """From fresh state, `method` is called `calls` times on the same inputs. The last call gives `outputs`."""

    method: str
    calls: Annotated[int, Field(ge=1, le=100)]
    inputs: tuple[TestInput, ...]
    outputs: tuple[TestOutput, ...]


class Shipment(_Frozen):
    """`check` is the strength of the cell's output check on `target`. `weaknesses` are its own and those of `tests`."""

    version: int = _VERSION
    model: str
    export: str
    release: Annotated[str, Field(pattern=r"^v[0-9]+\.[0-9]+\.[0-9]+$")] | None
    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]
    packages: Packages
    pte: FileName
    weights: FileName | None
    tokenizer: FileName | None
    backends: tuple[str, ...]
    operators: tuple[str, ...]
    methods: tuple[Method, ...]
    dynamic: dict[str, Dimension]
    stateful: bool
    shares_state: bool
    target: str
    check: Literal["full", "weak"]
    weaknesses: tuple[str, ...]
    tests: tuple[Test, ...]

    @property
    def is_dynamic(self) -> bool:
        """A model of `export_llm` has no `dynamic`, and shows it only in its tests."""
        declared = {method.name: [value.shape for value in method.inputs] for method in self.methods}
        is_resized = (declared.get(test.method) != [value.shape for value in test.inputs] for test in self.tests)
        return bool(self.dynamic) or any(is_resized)

    @property
    def files(self) -> list[str]:
        """Those that it names."""
        of_tests = [value.file for test in self.tests for values in (test.inputs, test.outputs) for value in values]
        return [*filter(None, [self.pte, self.weights, self.tokenizer]), *of_tests]


class _Digest(_Frozen):
    sha256: str


class _Subject(_Frozen):
    name: FileName
    digest: _Digest


class _Statement(_Frozen):
    subject: list[_Subject]


class _Versioned(_Frozen):
    version: int


def is_shipped(folder: Path) -> bool:
    """Whether `ship` wrote it, whatever has happened to it since."""
    return any(os.path.isfile(folder / name) for name in (DOCUMENT, PROVENANCE))  # noqa: PTH113


def holds(pte: Path) -> bool:
    """Whether the folder of this .pte was shipped with a file of that name."""
    if not is_shipped(pte.parent):
        return False
    return pte.name in listed(pte.parent) or os.fsencode(f'"{pte.name}"') in small_file(pte.with_name(DOCUMENT))


def small_file(path: Path) -> bytes:
    """Nothing for one that is missing, or is far larger than any of ours."""
    return path.read_bytes() if path.is_file() and path.stat().st_size <= _MOST_TEXT else b""


def sums_text(hashes: Mapping[str, str]) -> str:
    return "".join(f"{sha256}  {name}\n" for name, sha256 in sorted(hashes.items()))


def listed(folder: Path) -> dict[str, str]:
    """The hashes in SHA256SUMS, by file."""
    text = small_file(folder / SUMS).decode(errors="replace")
    return {name: sha256 for sha256, name in re.findall(rf"(?m)^([0-9a-f]{{64}})  ({_NAME})\r?$", text)}


def attested(folder: Path) -> dict[str, str]:
    """The hashes in the provenance, by file. There are none if it cannot be read."""
    try:
        statement = _Statement.model_validate_json(small_file(folder / PROVENANCE))
    except ValidationError:
        return {}
    return {subject.name: subject.digest.sha256 for subject in statement.subject}


def read(folder: Path) -> Shipment:
    """Its `shipment.json`, whether or not the folder is whole."""
    at = Location(folder / DOCUMENT)
    text = small_file(at.file)
    try:
        if (version := _Versioned.model_validate_json(text).version) > _VERSION:
            message = f"it is of version {version}, and this orchestrator reads version {_VERSION}"
            raise InputError(message, "Upgrade orchestrator.", at)
        return Shipment.model_validate_json(text)
    except ValidationError as error:
        raise InputError("it does not describe a shipped model", _COPY_AGAIN, at) from error


def read_whole(folder: Path) -> Shipment:
    """Refuses a folder that is damaged."""
    for error in damage(folder):
        raise error
    return read(folder)


def damage(folder: Path) -> Iterator[InputError]:
    """One error for each file that is missing or changed."""
    sums = listed(folder)
    if PROVENANCE not in sums:
        yield _changed(folder / SUMS)
        return
    if not _has_hash(folder / PROVENANCE, sums[PROVENANCE]):
        yield _changed(folder / PROVENANCE, f"it does not have the hash that {SUMS} gives")
        return
    if not (hashes := attested(folder)):
        yield _changed(folder / PROVENANCE)
        return
    hashes |= {name: sums[name] for name in (PROVENANCE, ENVELOPE) if name in sums}
    changed = [name for name, sha256 in hashes.items() if not _has_hash(folder / name, sha256)]
    yield from (_changed(folder / name) for name in changed)
    is_signature_listed = ENVELOPE in sums or not (folder / ENVELOPE).exists()
    if small_file(folder / SUMS) != sums_text(hashes).encode() or not is_signature_listed:
        yield _changed(folder / SUMS)
    if DOCUMENT not in changed:
        for name in sorted({DOCUMENT, *read(folder).files} - hashes.keys()):
            yield InputError("the provenance does not cover it", _COPY_AGAIN, Location(folder / name))


def _has_hash(path: Path, sha256: str) -> bool:
    return path.is_file() and digests.of_file(path) == sha256


def _changed(path: Path, how: str = "it has changed since it was shipped") -> InputError:
    at = Location(path)
    if not path.is_file():
        return InputError("it is missing", _COPY_AGAIN, at)
    with path.open("rb") as file:
        head = file.read(256)
    if head.startswith(b"version https://git-lfs"):
        return InputError("this is a Git LFS pointer, not the file itself", "Run `git lfs pull`.", at)
    if b"\r\n" in head and b"\0" not in head and path.suffix != ".bin":
        remedy = (
            f"Its line ends are Windows'. If git changed them, add `{path.parent.name}/** -text` to .gitattributes."
        )
        return InputError(how, remedy, at)
    return InputError(how, _COPY_AGAIN, at)
