"""What every build of a tree shares: its places, ccache, the downloads, and a failed command's first error."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tarfile
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator.guest import protocol

SOURCE = protocol.ROOT / "src/executorch"
WORK = protocol.ROOT / "build"
# ccache hashes this variable in direct mode alone, and no compiler of C or C++ looks at it.
SALT = "OBJCPLUS_INCLUDE_PATH"
_STATS = WORK / "ccache.log"
_UNUSED = re.compile(r"Manually-specified variables were not used by the project:\s*\n((?: {4}\S+\n)+)")
_ERROR = re.compile(
    r"^(CMake Error.*(?:\n+  .*){0,4}|.*\b(?:fatal error|error|Error):.*"
    r"|.*(?:undefined reference to|region \S+ overflowed by).*|FAILURE:.*(?:\n+.+){0,2})",
    re.MULTILINE,
)


class CommandFailure(protocol.Failure):
    """`output` is all that the command wrote."""

    def __init__(self, message: str, status: int, output: str) -> None:
        super().__init__(message, kind=protocol.kind_of_exit(status, output))
        self.output = output


def jobs() -> str:
    return os.environ.get("BUILD_JOBS") or str(os.cpu_count() or 1)


def placed(text: str) -> str:
    return text.replace("@ROOT@", str(protocol.ROOT).rstrip("/")).replace("@PATH@", os.environ["PATH"])


def environment(own: Mapping[str, str], direct: bool = False) -> dict[str, str]:
    """ccache's `direct` mode misses a new header that shadows another. Only a watched build makes up for that."""
    settings = {"CMAKE_BUILD_PARALLEL_LEVEL": jobs()}
    if "CCACHE_DIR" in os.environ and shutil.which("ccache"):
        # As variables of the environment, they reach the builds of flatc and flatcc inside ours.
        settings |= {f"CMAKE_{language}_COMPILER_LAUNCHER": "ccache" for language in ("C", "CXX", "ASM")}
        # Each build's tree is freshly written, and ccache would distrust files that new.
        settings |= {"CCACHE_SLOPPINESS": "include_file_mtime,include_file_ctime", "CCACHE_STATSLOG": str(_STATS)}
        settings |= {"CCACHE_DIRECT" if direct else "CCACHE_NODIRECT": "1"}
        settings |= {"CCACHE_TEMPDIR": str(WORK / "ccache")}
    return {**os.environ, **settings, **{name: placed(value) for name, value in own.items()}}


def run(doing: str, command: Sequence[str], settings: Mapping[str, str], folder: Path = WORK) -> str:
    """Its output goes to the log as it comes, and is returned."""
    print("$", *command)
    lines = []
    with subprocess.Popen(
        command, cwd=folder, env=settings, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        for line in process.stdout or ():
            lines.append(line.decode(errors="replace"))
            print(lines[-1], end="")
    output = "".join(lines)
    if process.returncode:
        first = _ERROR.search(output)
        cause = " ".join(first[1].split()) if first else f"it {protocol.describe_exit(process.returncode)}"
        raise CommandFailure(f"{doing} failed: {cause.replace(f'{SOURCE}/', '')[:500]}", process.returncode, output)
    return output


def unused(outputs: Sequence[str], overrides: Sequence[str]) -> list[str]:
    """The variables that none of these runs of CMake used. One of the experiment's `overrides` among them fails."""
    lists = ["".join(_UNUSED.findall(output)[-1:]).split() for output in outputs]
    names = [name for name in lists[0] if all(name in found for found in lists)]
    if ignored := [name for name in names if name in overrides]:
        raise protocol.Failure(
            f"CMake did not use the variable {', '.join(ignored)}", "Check its spelling under `cmake`."
        )
    return names


def kleidiai() -> Path | None:
    """Unpacked, if it was handed in."""
    if not (archive := protocol.IN / "downloads/kleidiai").exists():
        return None
    folder = WORK / "unpacked"
    try:
        shutil.unpack_archive(archive, folder, "zip" if zipfile.is_zipfile(archive) else "tar")
    except (OSError, tarfile.TarError) as error:
        raise protocol.Failure(f"KleidiAI's archive cannot be unpacked: {error}") from error
    entries = list(folder.iterdir())
    return (entries[0] if len(entries) == 1 and entries[0].is_dir() else folder).rename(WORK / "kleidiai")


def report_ccache() -> None:
    """In the log alone: which files missed is no part of the result."""
    entries = _STATS.read_text(errors="replace").split("# ")[1:] if _STATS.exists() else []
    entries = [entry for entry in entries if "/Modules/CMake" not in entry]  # CMake's own probes of the compiler.
    missed = sorted(entry.partition("\n")[0].removeprefix(f"{SOURCE}/") for entry in entries if "\ncache_miss" in entry)
    hits = sum("cache_hit\n" in entry for entry in entries)
    unchanged = sum("\ndirect_cache_hit\n" in entry for entry in entries)
    if missed or hits:
        print(
            f"ccache had {hits} of {hits + len(missed)} files, {unchanged} of them without the preprocessor."
            + f" Compiled: {' '.join(missed)}" * (0 < len(missed) <= 20)
        )
