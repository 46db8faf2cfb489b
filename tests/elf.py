"""What a built program holds and asks for."""

import re
import subprocess


def readelf(*arguments):
    return subprocess.check_output(["readelf", *arguments], text=True)


def assert_runs_on_an_old_board(runner):
    """By itself, without the loader and the libraries that a device is sent with it."""
    needs = readelf("--dynamic", "--version-info", runner["path"])
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", needs))) <= 28
    assert not re.search(r"libstdc\+\+|libgcc_s|RPATH|RUNPATH", needs)
