"""Where our own files are: the user's store, and what ships with the package."""

from __future__ import annotations

import os
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).resolve().parent


def home() -> Path:
    """The folder of the store and the private engine."""
    chosen = os.environ.get("ORCHESTRATOR_HOME")
    return (expanded(chosen) if chosen else platformdirs.user_cache_path("orchestrator")).resolve()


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
