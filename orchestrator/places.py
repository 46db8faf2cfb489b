"""Where our own files are: the user's store, and what ships with the package."""

from __future__ import annotations

import os
from pathlib import Path

import platformdirs

from orchestrator.errors import Location, SettingError

PathLike = str | os.PathLike[str]

_PACKAGE = Path(__file__).resolve().parent


def home() -> Path:
    """The folder of the store and the private engine."""
    chosen = os.environ.get("ORCHESTRATOR_HOME")
    return (expanded(chosen) if chosen else platformdirs.user_cache_path("orchestrator")).resolve()


def claim(folder: Path, sign: str) -> None:
    """Makes a folder, and refuses one that holds others' files. `sign` is the file that we write into it first."""
    folder.mkdir(parents=True, exist_ok=True)
    if (folder / sign).exists():
        return
    # Another of our processes may be writing the sign now, so it is looked for again.
    found = next((path for path in folder.rglob("*") if not _is_start_of_ours(path)), None)
    if found and not (folder / sign).exists():
        raise SettingError(
            f"this folder holds files that are not orchestrator's, such as {found.relative_to(folder)}",
            "Nothing in it was changed. Point ORCHESTRATOR_HOME at a new or an empty folder.",
            Location(folder),
        )


def _is_start_of_ours(path: Path) -> bool:
    return path.is_dir() or path.name == "lock" or path.match(".*.partial")


def shipped(name: str) -> Path:
    """A folder of data, such as `presets`: inside an installed package, beside it in a checkout."""
    installed = _PACKAGE / "data" / name
    return installed if installed.is_dir() else _PACKAGE.parent / name


def guest(name: str) -> Path:
    """A program that runs inside containers. The host reads it as bytes and never imports it."""
    return _PACKAGE / "guest" / name


def expanded(typed: str) -> Path:
    """With `~` replaced. An unknown `~name` stays as it is, where Path.expanduser would raise."""
    return Path(os.path.expanduser(typed))  # noqa: PTH111
