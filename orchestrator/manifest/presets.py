"""CMake configure presets: read from our files, the user's and a revision's, and resolved to variables."""

from __future__ import annotations

import copy
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from orchestrator import places
from orchestrator.errors import InputError, Location, suggest
from orchestrator.manifest.document import parse_json, read_bytes
from orchestrator.manifest.macros import Macros, Written

PYTHON = "python"  # No CMake preset: a release wheel's own runtime.
FIRMWARE = "ORCHESTRATOR_FIRMWARE"  # A variable that CMake never sees. It says which firmware a preset is for.
_FIRMWARES = ("zephyr", "baremetal")

_TRUE = {"ON", "1", "YES", "TRUE", "Y"}
_FALSE = {"OFF", "0", "NO", "FALSE", "N", "IGNORE", "NOTFOUND", ""}
_MACHINES = {"arm64": "aarch64", "arm64-v8a": "aarch64", "amd64": "x86_64"}


class _Declared(BaseModel):
    name: str
    hidden: bool = False
    inherits: Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)] = Field(default=[])
    generator: str | None = None
    toolchain_file: str | None = Field(default=None, alias="toolchainFile")
    variables: dict[
        str, Annotated[str | None, BeforeValidator(lambda v: v.get("value") if isinstance(v, dict) else v)]
    ] = Field(default={}, alias="cacheVariables")
    environment: dict[str, str | None] = Field(default={})
    condition: Any = None


class _PresetFile(BaseModel):
    include: list[str] = Field(default=[])
    presets: list[_Declared] = Field(default=[], alias="configurePresets")


@dataclass(frozen=True)
class _PresetEntry:
    """`folder` is that of its file: on this host, or as text relative to the tree for a revision's own."""

    declared: _Declared
    at: Location
    folder: Path | str


def _entries_on_host(path: Path, seen: set[Path]) -> Iterator[_PresetEntry]:
    """The presets of the files that it includes, then its own."""
    if path.resolve() not in seen:
        seen.add(path.resolve())
        includes, entries = _parse(read_bytes(path), path, path.resolve().parent)
        for included in includes:
            yield from _entries_on_host(path.parent / included.removeprefix("${fileDir}/"), seen)
        yield from entries


def _entries_in_tree(read: Callable[[str], str | None], name: str, seen: set[str]) -> Iterator[_PresetEntry]:
    if name not in seen and (text := read(name)) is not None:
        seen.add(name)
        folder = posixpath.dirname(name)
        includes, entries = _parse(text.encode(), Path(f"executorch:{name}"), folder)
        for included in includes:
            start, rest = ("", included[13:]) if included.startswith("${sourceDir}/") else (folder, included)
            yield from _entries_in_tree(
                read, posixpath.normpath(posixpath.join(start, rest.removeprefix("${fileDir}/"))), seen
            )
        yield from entries


def _parse(data: bytes, path: Path, folder: Path | str) -> tuple[list[str], list[_PresetEntry]]:
    document = parse_json(data, path)
    file = document.validated(_PresetFile)
    entries = {}
    for index, declared in enumerate(file.presets):
        at = document.at("configurePresets", index, "name")
        if declared.name in entries:
            raise InputError(f"duplicate preset '{declared.name}'", "Rename or remove one of them.", at)
        entries[declared.name] = _PresetEntry(declared, at, folder)
    return file.include, list(entries.values())


@dataclass(frozen=True)
class Platform:
    system: str
    machine: str

    def __str__(self) -> str:
        return self.machine if self.system == "linux" else f"{self.system} {self.machine}"

    @property
    def is_apple(self) -> bool:
        return self.system in ("darwin", "ios")

    @property
    def is_firmware(self) -> bool:
        return self.system in _FIRMWARES


@dataclass(frozen=True, kw_only=True, eq=False)
class Preset:
    """`overrides` names the experiment's own variables. `files` are the user's, by their paths under /in.

    `is_wheels` marks the one that means a wheel's own runtime.
    """

    name: str
    variables: Mapping[str, str]
    overrides: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    generator: str | None = None
    files: Mapping[str, Path] = field(default_factory=dict)
    on_mac: bool = False
    is_wheels: bool = False

    @property
    def firmware(self) -> str | None:
        return kind if (kind := self.variables.get(FIRMWARE)) in _FIRMWARES else None

    def platform(self, host_machine: str) -> Platform:
        if self.firmware:
            return Platform(self.firmware, "arm")

        def get(name: str, default: str = "") -> str:
            value = self.variables.get(name, default).lower()
            return _MACHINES.get(value, value)

        system = get("CMAKE_SYSTEM_NAME")
        if system == "android" or get("ANDROID_ABI") or get("CMAKE_TOOLCHAIN_FILE").endswith("android.toolchain.cmake"):
            return Platform("android", get("ANDROID_ABI", "arm64-v8a"))
        if self.on_mac:
            is_ios = system == "ios" or get("PLATFORM").startswith(("os", "simulator"))
            return Platform("ios" if is_ios else "darwin", get("CMAKE_OSX_ARCHITECTURES", "arm64"))
        return Platform(system or "linux", get("CMAKE_SYSTEM_PROCESSOR", host_machine))


class UnknownPreset(InputError):
    """It may yet be one of a revision's own."""

    def __init__(self, name: str, message: str, remedy: str, at: Location) -> None:
        super().__init__(message, remedy, at)
        self.name = name


def switch(value: str) -> bool | None:
    """A value as CMake's `if()` reads it, or None if it is no boolean."""
    if value.upper() in _TRUE:
        return True
    return False if value.upper() in _FALSE else None


@dataclass
class _Inherited:
    variables: dict[str, Written | None] = field(default_factory=dict)
    environment: dict[str, Written | None] = field(default_factory=dict)
    toolchain: Written | None = None
    generator: str | None = None
    condition: tuple[Any, Written] | None = None

    def take(self, other: _Inherited) -> None:
        self.variables |= other.variables
        self.environment |= other.environment
        self.toolchain = other.toolchain or self.toolchain
        self.generator = other.generator or self.generator
        self.condition = other.condition or self.condition


class Presets:
    """Of presets with one name the user's wins, a later file's first; then ours; then the revision's."""

    def __init__(self, user_files: Iterable[Path] = ()) -> None:
        seen: set[Path] = set()
        paths = [*sorted(places.shipped("presets").glob("*.json")), *user_files]
        self._entries = {entry.declared.name: entry for path in paths for entry in _entries_on_host(path, seen)}
        self.user_files = {path for path in seen if path.parent != places.shipped("presets")}

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def over(self, read: Callable[[str], str | None]) -> Presets:
        """With a revision's own below these. `read` gives the text of one of its files."""
        both = copy.copy(self)
        theirs = _entries_in_tree(read, "CMakePresets.json", set())
        both._entries = {entry.declared.name: entry for entry in theirs} | self._entries
        return both

    def resolve(self, name: str, overrides: Mapping[str, Written], at: Location, for_mac: bool = False) -> Preset:
        """`for_mac` decides for a preset that could be built anywhere."""
        usable = [other for other, entry in self._entries.items() if not entry.declared.hidden]
        if name not in usable:
            raise UnknownPreset(name, f"unknown preset '{name}'", suggest(name, [*usable, PYTHON]), at)
        found = self._inherited(name, (), {})
        written = found.variables | ({"CMAKE_TOOLCHAIN_FILE": found.toolchain} if found.toolchain else {})
        variables = {key: value for key, value in (written | dict(overrides)).items() if value}
        environment = {key: value for key, value in found.environment.items() if value}
        for system in _build_hosts({key: value.text for key, value in variables.items()}, found.generator, for_mac):
            macros = Macros(name, found.generator or "Unix Makefiles", system, environment)
            if found.condition is None or macros.holds(*found.condition):
                return Preset(
                    name=name,
                    variables={key: macros.expand(value) for key, value in variables.items()},
                    overrides=tuple(overrides),
                    environment={key: macros.expand(value, (key,)) for key, value in environment.items()},
                    generator=found.generator,
                    files=macros.files,
                    on_mac=system == "Darwin",
                )
        raise InputError(
            f"the `condition` of preset '{name}' does not hold where it would be built", "Use another.", at
        )

    def _inherited(self, name: str, descendants: tuple[str, ...], done: dict[str, _Inherited]) -> _Inherited:
        if name in done:
            return done[name]
        entry = self._entries[name]
        found = _Inherited()
        if name in descendants:
            cycle = " -> ".join((*descendants[descendants.index(name) :], name))
            raise InputError(f"presets inherit in a cycle: {cycle}", "Remove one `inherits`.", entry.at)
        if len(descendants) > 100:
            raise InputError("presets inherit more than 100 deep", "Flatten them.", entry.at)
        for parent in reversed(entry.declared.inherits):  # In CMake, the first parent wins.
            if parent not in self._entries:
                raise UnknownPreset(
                    parent, f"'{name}' inherits unknown '{parent}'", suggest(parent, self._entries), entry.at
                )
            found.take(self._inherited(parent, (*descendants, name), done))
        found.take(_own(entry))
        if "condition" in entry.declared.model_fields_set and entry.declared.condition is None:
            found.condition = None
        done[name] = found
        return found


def _own(entry: _PresetEntry) -> _Inherited:
    def written(text: str | None) -> Written | None:
        return None if text is None else Written(text, entry.at, entry.folder)

    declared = entry.declared
    return _Inherited(
        {key: written(value) for key, value in declared.variables.items()},
        {key: written(value) for key, value in declared.environment.items()},
        written(declared.toolchain_file or None),
        declared.generator,
        None if declared.condition is None else (declared.condition, Written("", entry.at, entry.folder)),
    )


def _build_hosts(variables: Mapping[str, str], generator: str | None, for_mac: bool) -> list[str]:
    """The systems that could build it, the likeliest first."""
    system = variables.get("CMAKE_SYSTEM_NAME", "").lower()
    toolchain = variables.get("CMAKE_TOOLCHAIN_FILE", "")
    if system in ("darwin", "ios") or generator == "Xcode" or toolchain.endswith("ios.toolchain.cmake"):
        return ["Darwin"]
    if system or toolchain or "ANDROID_ABI" in variables:
        return ["Linux"]
    return ["Darwin", "Linux"] if for_mac or "CMAKE_OSX_ARCHITECTURES" in variables else ["Linux", "Darwin"]
