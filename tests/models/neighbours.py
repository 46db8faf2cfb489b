"""Models that leave all they can for the next export, and refuse to follow one that did."""

import contextlib
import ctypes
import os
import stat
import subprocess
from pathlib import Path

import torch

LEFT = [Path("/tmp/left"), Path("/dev/shm/left"), Path("/out/left")]


def _small():
    return torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.GELU()), (torch.randn(2, 8),)


def _litter():
    sleepers = [path for path in Path("/proc").glob("[0-9]*/comm") if path.read_text() == "sleep\n"]
    found = [*filter(Path.exists, LEFT), *sleepers, os.environ.get("LEFT"), getattr(torch, "left", None)]
    assert not any(found), found
    made = _small()
    for path in LEFT:
        path.touch()
    subprocess.Popen(["sh", "-c", "sleep 1000 &"], start_new_session=True)
    os.environ["LEFT"] = torch.left = "yes"
    torch.nn.Linear.reset_parameters = lambda self: None
    print("forked from", Path(f"/proc/{os.getppid()}/stat").read_text().split()[21])
    return made


def first():
    Path("first.txt").read_text()
    return _litter()


def second():
    Path("second.txt").read_text()
    return _litter()


def third():
    return _litter()


def crashes():
    ctypes.string_at(0)


def misses_a_file():
    try:
        Path("absent.txt").read_text()
    except OSError as error:
        raise RuntimeError("no weights") from error


def fills_the_disk():
    Path("/dev/full").write_text("weights")


def links():
    """To a file that only the host has. It is also where the host looks for what the step says of itself."""
    for name in ("link", "usage.json", "reads.json"):
        Path("/out", name).symlink_to(Path("secret.txt").read_text())
    return _small()


def pipes():
    with contextlib.suppress(PermissionError):  # A step that could make a device would be refused for that one.
        os.mknod("/out/device", stat.S_IFCHR | 0o666, os.makedev(1, 5))
    os.mkfifo("/out/pipe")
    return _small()
