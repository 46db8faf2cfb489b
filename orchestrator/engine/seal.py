"""What a sealed container is given, and how it ended. Nothing here needs an engine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

# The whole environment of a step. Nothing comes from the caller, the engine or the image.
ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "HOME": "/tmp",
    "USER": "builder",
    "LANG": "C.UTF-8",
    "TZ": "UTC",
    "SOURCE_DATE_EPOCH": "315532800",
    "PYTHONHASHSEED": "0",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONUNBUFFERED": "1",
}

SMALL = 3 << 30  # One that was given 4 GiB reports a little less.

MEMORY_REMEDY = (
    "Give the engine more memory: under Resources in Docker Desktop's settings, with `colima start --memory 8`, "
    "or with `podman machine set --memory 8192`."
)


@dataclass(frozen=True)
class Seal:
    """`inputs` maps paths in the container to host paths, all read-only. `outputs` is mounted at /out.

    `writable` maps paths likewise, for folders that the step may write to and that are no outputs.
    One that `installs` is an image's build, and runs no code of the user's. It is root, and may change its own files.
    """

    image: str
    command: Sequence[str]
    environment: Mapping[str, str]
    inputs: Mapping[str, Path]
    outputs: Path
    timeout: float
    memory: int | None = None
    writable: Mapping[str, Path] = field(default_factory=dict)
    installs: bool = False


@dataclass(frozen=True)
class Exit:
    status: int
    log: bytes
    timed_out: bool
    out_of_memory: bool
    memory: int


def memory_in_words(memory: int) -> str:
    return f"{memory / 2**30:.1f} GiB of memory"
