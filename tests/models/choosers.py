"""Ways in which a model may choose among its files. Each returns what it learned, for test_file_choices.py."""

# ruff: noqa: PTH110, PTH112, PTH114, PTH116, PTH121, PTH123, PTH202, PTH207
import ctypes
import glob
import json
import os
import shutil
import subprocess
from pathlib import Path


def text(path):
    return Path(path).read_text()


def shell(script, name):
    return subprocess.run(["sh", "-c", script, "sh", name], capture_output=True, text=True).stdout


def after_chdir(name):
    os.chdir(name)
    return Path.cwd().name, os.path.exists("a"), text("../b")


def by_descriptor(name):
    with open(name) as file:
        return os.fstat(file.fileno()).st_mtime


def natively(name):
    status = ctypes.create_string_buffer(256)
    ctypes.CDLL(None).stat(name.encode(), status)
    return status.raw[88:104].hex()  # The time of the last change, on both x86-64 and arm64.


def listed_natively(name):
    """As C++'s directory_iterator does it. The C library's own `opendir` has other flags."""
    libc = ctypes.CDLL(None)
    libc.fdopendir.restype = libc.readdir.restype = ctypes.c_void_p
    folder = ctypes.c_void_p(libc.fdopendir(os.open(name, os.O_RDONLY | os.O_DIRECTORY)))
    names = [ctypes.string_at(entry + 19).decode() for entry in iter(lambda: libc.readdir(folder), None)]
    libc.closedir(folder)
    return names


def described(entry):
    return entry.path, entry.is_dir(), entry.is_file(), entry.is_symlink(), entry.inode()


def copied(name):
    with open(shutil.copyfile(name, os.environ["SCRATCH"])) as file:
        return file.read()


# What an ordinary model does, which must give the same key in any copy of its folder.
PORTABLE = {
    "open": text,
    "optional": lambda name: text(name) if Path(name).exists() else None,
    "resolve": lambda name: text(Path(name).resolve()),
    "realpath": lambda name: os.path.relpath(os.path.realpath(name)),
    "readlink": os.readlink,
    "kind": lambda name: (os.path.islink(name), os.path.isdir(name), os.path.lexists(name)),
    "stat": lambda name: os.stat(name)[:7],
    "lstat": lambda name: os.lstat(name)[:7],
    "access": lambda name: [os.access(name, mode) for mode in (os.F_OK, os.R_OK, os.X_OK)],
    "samefile": lambda name: os.path.samefile(name, "a"),
    "listdir": os.listdir,
    "scandir": lambda name: [described(entry) for entry in os.scandir(name)],
    "glob": lambda name: [(path, os.path.getsize(path)) for path in glob.glob(f"{name}/*")],
    "rglob": lambda name: [str(path) for path in Path(name).rglob("*")],
    "walk": lambda name: list(os.walk(name)),
    "beside": lambda name: text(f"{name}/../a"),
    "chdir": after_chdir,
    "copy": copied,
    "cat": lambda name: subprocess.run(["cat", name], capture_output=True, text=True).stdout,
}
BY_STATUS = {
    "newest": lambda name: max(glob.glob(f"{name}/*"), key=os.path.getmtime),
    "changed": lambda name: Path(name).stat().st_ctime_ns,
    "entry": lambda name: [entry.stat(follow_symlinks=False)[8] for entry in os.scandir(name)],
    "descriptor": by_descriptor,
    "native": natively,
    "readdir": listed_natively,
    "ls": lambda name: shell('ls -tA "$1"', name),
    "find": lambda name: shell('find "$1"', name),
    "redirected": lambda name: shell('stat -c "%h %a %y" - < "$1"', name),
}


def main():
    request = Path(os.environ["REQUEST"])
    folder, way, name = json.loads(request.read_text())
    os.chdir(folder)
    try:
        answer = (PORTABLE | BY_STATUS)[way](name)
    except (OSError, ValueError) as error:
        answer = type(error).__name__
    request.write_text(json.dumps(answer))
