"""Runs a guest on a machine with no containers: in a private folder, with the locked wheels and little else.

Usage: native.py WORKSPACE FOLDER MODULE. FOLDER holds `in` and `src`, and gets `out.tar`.
"""

from __future__ import annotations

import hashlib
import os
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

# What the machine's own tools need in order to be found, and to reach the network where a script does.
_HOMEBREW = ("/opt/homebrew/bin", "/usr/local/bin")  # For ccache and Ninja. A shell started by ssh lacks them.
_KEPT = ("HOME", "USER", "TMPDIR", "DEVELOPER_DIR", "JAVA_HOME", "ANDROID_HOME", "ANDROID_NDK", "GRADLE_USER_HOME")


def _python(workspace: Path, wheels: list[Path]) -> Path:
    """An environment that is made once for each set of wheels, which are unpacked and need no pip."""
    name = hashlib.sha256(repr([sys.version, sys.executable, [wheel.name for wheel in wheels]]).encode()).hexdigest()
    folder = workspace / "python" / name[:16]
    if not folder.is_dir():
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            subprocess.run([sys.executable, "-m", "venv", "--without-pip", new := Path(scratch, "new")], check=True)
            (site,) = new.glob("lib/python*/site-packages")
            for wheel in wheels:
                with zipfile.ZipFile(wheel) as archive:
                    for member in archive.infolist():
                        Path(archive.extract(member, site)).chmod(0o755)
            try:
                new.rename(folder)
            except OSError:  # Another build was quicker.
                if not folder.is_dir():
                    raise
    return folder


def main(workspace: Path, folder: Path, module: str) -> int:
    python = _python(workspace, sorted(folder.glob("in/wheels/*.whl")))
    (folder / "python").symlink_to(python)  # The workspace's own path may hold spaces.
    python = folder / "python"
    for name in ("build", "out"):
        (folder / name).mkdir()
    site = "lib/python*/site-packages"
    programs = [python / "bin", *python.glob(f"{site}/cmake/data/bin"), *python.glob(f"{site}/*.data/scripts")]
    settings = {name: value for name, value in os.environ.items() if name in _KEPT or name.lower().endswith("_proxy")}
    settings |= {
        "PATH": os.pathsep.join([*map(str, programs), os.environ["PATH"], *_HOMEBREW]),
        "STEP_ROOT": str(folder),
        "BUILD_JOBS": str(
            max(1, min(os.cpu_count() or 1, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 31))
        ),
        "CCACHE_DIR": str(workspace / "ccache"),
        "CCACHE_BASEDIR": str(folder),
        "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONHASHSEED": "0",
        "PYTHONUNBUFFERED": "1",
        "SOURCE_DATE_EPOCH": "315532800",
        "ZERO_AR_DATE": "1",
    }
    status = subprocess.call([python / "bin/python", folder / "in/guest", module], cwd=folder, env=settings)
    with tarfile.open(folder / "out.tar", "w", dereference=True) as archive:
        archive.add(folder / "out", ".")
    return status


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]).resolve(), sys.argv[3]))
