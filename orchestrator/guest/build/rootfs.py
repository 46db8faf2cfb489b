"""Gathers a runner and what it loads under /out/root, so that it runs where nothing else is installed."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from orchestrator.guest import protocol

ROOT = protocol.OUT / "root"
PROGRAM = ROOT / "runner/executor_runner"
_LOADERS = {"x86_64": "lib64/ld-linux-x86-64.so.2", "aarch64": "lib/ld-linux-aarch64.so.1"}
_SYSTEM = ["libc.so.6", "libdl.so.2", "libgcc_s.so.1", "libm.so.6", "libpthread.so.0", "librt.so.1", "libstdc++.so.6"]
_COMPILERS_OWN = ("libstdc++", "libgcc_s", "libatomic", "libgomp", "libasan", "liblsan", "libtsan", "libubsan")


def add(source: Path, name: str) -> None:
    (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, ROOT / name)
    (ROOT / name).chmod(0o755)


def add_linux(machine: str, more: Iterable[str] = (), compiler: str | None = None) -> None:
    """The loader, the C and C++ libraries, and those of `more` that can be found.

    glibc is always Debian's, so that runners of two compilers differ in nothing else. What comes with a compiler is
    taken from `compiler`, whose own may be newer.
    """
    if machine not in _LOADERS:
        return
    debians = f"{machine}-linux-gnu-g++"
    loader = _LOADERS[machine]
    needed = set(more)
    _add_from(debians, loader)
    for name in sorted({*_SYSTEM, *needed} - {Path(loader).name}):
        _add_from(debians, f"lib/{machine}-linux-gnu/{name}")
        if compiler and name in needed and name.startswith(_COMPILERS_OWN):
            _add_from(compiler, f"lib/{machine}-linux-gnu/{name}")


def _add_from(compiler: str, name: str) -> None:
    found = Path(subprocess.check_output([compiler, f"-print-file-name={Path(name).name}"], text=True).strip())
    if found.is_absolute():
        add(found, name)


def stripped_size(strip: str, scratch: Path) -> int | None:
    """Of the runner and its own libraries. What is handed over keeps its symbols, which name its kernels."""
    total = 0
    for path in (PROGRAM, *ROOT.glob("runner/lib/*")):
        shutil.copyfile(path, copy := scratch / "stripped")
        if not shutil.which(strip) or subprocess.call([strip, *(["-x"] if path.suffix == ".dylib" else []), copy]):
            return None
        total += copy.stat().st_size
    return total
