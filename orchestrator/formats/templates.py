"""Keeps Jinja's compiled templates between runs. Compiling them would be a quarter of a cached run."""

from __future__ import annotations

from contextlib import suppress

import jinja2

from orchestrator import __version__


class _Optional(jinja2.FileSystemBytecodeCache):
    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


def bytecode_cache() -> jinja2.BytecodeCache | None:
    """In a temporary folder that is this user's alone. An entry holds the checksum of its template's text."""
    with suppress(OSError, RuntimeError):
        return _Optional(pattern=f"orchestrator-{__version__}-%s.cache")
    return None
