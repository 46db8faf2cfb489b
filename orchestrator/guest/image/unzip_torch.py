"""Unpacks the wheels of torch and its like, without what no export reads.

Usage: unzip_torch.py FOLDER WHEEL...
"""

from __future__ import annotations

import re
import struct
import sys
import zipfile
from pathlib import Path
from typing import IO

_UNUSED = re.compile(r"torch/(test/|include/|bin/(?!torch_shm_manager$))|(mpmath|networkx|sympy)/(.*/)?tests/")
_WITH_SYMBOLS = re.compile(r"torch/lib/libtorch_(cpu|python)\.so")
_HEADERS = 4096
_CHUNK = 1 << 20


def _copy_stripped(library: IO[bytes], destination: Path) -> None:
    """Only its segments, which are all that the loader reads. On x86-64 a fifth of it comes after: symbols."""
    head = bytearray(library.read(_HEADERS))
    start, entry_size, count = struct.unpack_from("<32xQ14xHH", head)
    segments = (struct.unpack_from("<8xQ16xQ", head, start + index * entry_size) for index in range(count))
    end = max(offset + size for offset, size in segments)
    head[40:48] = bytes(8)  # Where the section headers are,
    head[60:64] = bytes(4)  # their number, and which of them has their names.
    with destination.open("wb") as file:
        file.write(head)
        file.writelines(library.read(min(_CHUNK, end - done)) for done in range(_HEADERS, end, _CHUNK))


def unzip(wheel: str, folder: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            if _WITH_SYMBOLS.fullmatch(name):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(name) as library:
                    _copy_stripped(library, folder / name)
            elif not _UNUSED.match(name):
                archive.extract(name, folder)


if __name__ == "__main__":
    for path in sys.argv[2:]:
        unzip(path, Path(sys.argv[1]))
