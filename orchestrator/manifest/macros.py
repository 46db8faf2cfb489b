"""CMake's preset macros and conditions, as the build will see them and not as this host does."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator import digests
from orchestrator.errors import InputError, Location

# The guest puts the build's own root in its place: nothing in a container, a private folder on a Mac.
ROOT = "@ROOT@"
SOURCE = f"{ROOT}/src/executorch"
NDK = "/opt/ndk"
_PROVIDED = {"ANDROID_NDK": NDK, "ANDROID_NDK_HOME": NDK, "ANDROID_NDK_ROOT": NDK, "PATH": "@PATH@"}
_MACRO = re.compile(r"\$\{fileDir\}(?P<file>[^;\s\"'$]*)|\$(?P<space>env|penv|vendor|)\{(?P<name>[^}]*)\}")


@dataclass(frozen=True)
class Written:
    """A value, and where it was written. `folder` is as in `presets._PresetEntry`."""

    text: str
    at: Location
    folder: Path | str


@dataclass
class Macros:
    """`files` collects the user's files that `${fileDir}` names, by the path that the build has them at under /in."""

    preset: str
    generator: str
    host_system: str
    environment: Mapping[str, Written]
    files: dict[str, Path] = field(default_factory=dict)

    def expand(self, value: Written, within: tuple[str, ...] = ()) -> str:
        def replace(found: re.Match[str]) -> str:
            if found["file"] is not None:
                return self._beside(found["file"], value)
            if found["space"] in ("env", "penv"):
                return self._variable(found["name"], found["space"] == "env", value, within)
            known = {
                "sourceDir": SOURCE,
                "sourceParentDir": SOURCE.rpartition("/")[0],
                "sourceDirName": "executorch",
                "presetName": self.preset,
                "generator": self.generator,
                "hostSystemName": self.host_system,
                "dollar": "$",
                "pathListSep": ":",
            }
            if found["space"] or found["name"] not in known:
                remedy = f"Use one of CMake's: {', '.join(known)}, fileDir. `${{dollar}}` gives a plain $."
                raise InputError(f"unknown macro {found[0]}", remedy, value.at)
            return known[found["name"]]

        return _MACRO.sub(replace, value.text)

    def holds(self, condition: Any, where: Written) -> bool:
        def text(value: str) -> str:
            return self.expand(Written(value, where.at, where.folder))

        try:
            match kind := condition if isinstance(condition, str) else condition["type"]:
                case "TRUE" | "FALSE":
                    return bool(kind == "TRUE")
                case "const":
                    return bool(condition["value"] == "TRUE")
                case "equals" | "notEquals":
                    return (text(condition["lhs"]) == text(condition["rhs"])) == bool(kind == "equals")
                case "inList" | "notInList":
                    return (text(condition["string"]) in map(text, condition["list"])) == bool(kind == "inList")
                case "matches" | "notMatches":
                    return bool(re.search(text(condition["regex"]), text(condition["string"]))) == bool(
                        kind == "matches"
                    )
                case "anyOf" | "allOf":
                    return (any if kind == "anyOf" else all)(
                        self.holds(inner, where) for inner in condition["conditions"]
                    )
                case "not":
                    return not self.holds(condition["condition"], where)
        except (KeyError, TypeError, re.error):
            pass
        raise InputError("this preset's `condition` is not in CMake's format", "Fix or remove it.", where.at)

    def _variable(self, name: str, own_first: bool, value: Written, within: tuple[str, ...]) -> str:
        # The NDK is the image's, wherever the preset's author keeps theirs.
        if own_first and name in self.environment and _PROVIDED.get(name) != NDK:
            if name in within:
                raise InputError(f"$env{{{name}}} is defined by itself", f"Write $penv{{{name}}}.", value.at)
            return self.expand(self.environment[name], (*within, name))
        if name in _PROVIDED:
            return _PROVIDED[name]
        # A revision's own presets are other people's text, and must not read the caller's secrets.
        if isinstance(value.folder, str):
            remedy = f'Inherit from this preset in a file of yours, with `"environment": {{"{name}": "..."}}`.'
            raise InputError(f"$env{{{name}}} is not set", remedy, value.at)
        if name not in os.environ:
            raise InputError(
                f"$env{{{name}}} is not set", f"Export {name}, or set it in the preset's `environment`.", value.at
            )
        return os.environ[name]

    def _beside(self, rest: str, value: Written) -> str:
        if isinstance(value.folder, str):
            return f"{SOURCE}/{value.folder}".rstrip("/") + rest
        path = Path(os.path.normpath(f"{value.folder}{rest}"))
        if value.folder.is_relative_to(path) or not os.path.exists(path):  # noqa: PTH110
            remedy = "Name a file or a folder beside the preset file. The build sees only what is named."
            raise InputError(f"${{fileDir}}{rest} names no file of its own", remedy, value.at)
        found = {file.relative_to(path.parent).as_posix(): file for file in (path, *path.rglob("*")) if file.is_file()}
        place = f"presets/{digests.of_json({name: digests.of_file(file) for name, file in found.items()})[:12]}"
        self.files |= {f"{place}/{name}": file for name, file in found.items()}
        return f"{ROOT}/in/{place}/{path.name}"
