"""What users are told of an engine with little memory, as one in a virtual machine has by default."""

from __future__ import annotations

SMALL = 3 << 30  # One that was given 4 GiB reports a little less.

REMEDY = (
    "Give the engine more memory: under Resources in Docker Desktop's settings, with `colima start --memory 8`, "
    "or with `podman machine set --memory 8192`."
)


def in_words(memory: int) -> str:
    return f"{memory / 2**30:.1f} GiB of memory"
