"""What makes ccache's direct mode safe: a note of every path at which the preprocessor looked for a file.

In direct mode ccache checks the headers that a compiler once read, and runs no preprocessor. It cannot tell that a
new header now shadows one of them. So its direct entries are filed under a random salt, which is used again only while
each noted path is still what it was: a file, a folder or nothing. With a new salt ccache runs the preprocessor, and
still compiles only what has changed.

A build takes the note out of the cache, and puts it back with its own lookups added. If it is killed, or could not
be watched, its salt is lost with the note.
"""

from __future__ import annotations

import hashlib
import json
import os
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

# ccache hashes this variable in direct mode alone, and no compiler of C or C++ looks at it.
SALT = "OBJCPLUS_INCLUDE_PATH"
_GENERATED = "/build/"


@dataclass
class Lookups:
    salt: str = field(default_factory=lambda: f"/{secrets.token_hex(16)}")
    kinds: dict[str, str] = field(default_factory=dict)

    @classmethod
    def take(cls, request: bytes) -> Lookups:
        """Those of earlier builds of this request, if they hold for the tree at hand. Else new ones."""
        try:
            noted = cls(**json.loads(_note(request).read_bytes()))
            _note(request).unlink()
        except (OSError, ValueError):
            return cls()
        given = (path for path in noted.kinds if not path.startswith(_GENERATED))
        return cls() if noted._any_changed(given) else noted

    def missed_a_generated_file(self, is_complete: bool) -> bool:
        """Known only after the build. One that stopped early may lack files that it had yet to generate."""
        generated = [path for path in self.kinds if path.startswith(_GENERATED)]
        return self._any_changed(path for path in generated if is_complete or Path(path).exists())

    def put_back(self, request: bytes, paths: Iterable[str]) -> None:
        lasting = (path for path in paths if not _is_temporary(path))
        kinds = {path: _kind(path) for path in lasting} | self.kinds
        _note(request).parent.mkdir(exist_ok=True)
        partial = _note(request).with_name(self.salt.lstrip("/"))
        partial.write_text(json.dumps({"salt": self.salt, "kinds": kinds}))
        partial.replace(_note(request))

    def _any_changed(self, paths: Iterable[str]) -> bool:
        for path in paths:
            if _kind(path) != self.kinds[path]:
                print(f"{path} has come or gone, so every file is preprocessed.")
                return True
        return False


def _note(request: bytes) -> Path:
    name = hashlib.sha256(os.environ["CCACHE_NAMESPACE"].encode() + request).hexdigest()
    return Path(os.environ["CCACHE_DIR"], "lookups", f"{name}.json")


def _is_temporary(path: str) -> bool:
    """ccache's own files, and those of CMake's probes, whose folders have random names."""
    return path.startswith(("/build/ccache/", "/dev/", "/proc/", "/tmp/")) or "/CMakeScratch/" in path


def _kind(path: str) -> str:
    if Path(path).is_dir():
        return "folder"
    return "file" if Path(path).exists() else "absent"
