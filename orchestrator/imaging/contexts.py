"""Writes a recipe's build context."""

from __future__ import annotations

import fnmatch
import io
import os
import posixpath
import re
import tarfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

from orchestrator import cancellation, files
from orchestrator.imaging.recipes import Recipe
from orchestrator.store.blobs import Blobs

# Debian 12 expects these to be links into /usr before any package is unpacked.
_MERGED = ("bin", "sbin", "lib", "lib64")
# Most of the bytes, and dpkg runs without them.
_LATER_PACKAGES = re.compile(r"(lib)?python3.*|libperl.*|perl-modules.*")
_LATER_FILES = ("/usr/share/doc/*", "/usr/lib/*/gconv/*")


def write_folder(recipe: Recipe, blobs: Blobs, folder: Path) -> None:
    """A folder that `docker build` accepts as it is."""
    for name, sha256 in recipe.context.items():
        blobs.copy(sha256, folder / name)
    for name in {name.partition("/")[0] for name in recipe.context if "/" in name}:
        for path in (folder / name).rglob("*"):  # An older lock's packages would be installed too.
            if path.is_file() and path.relative_to(folder).as_posix() not in recipe.context:
                files.remove(path)
    if recipe.bootstrap:
        with files.replacing(folder / "rootfs.tar") as partial:
            unpack_debs(recipe, blobs, partial)
    files.write_text(folder / "Dockerfile", recipe.dockerfile)


def write_archive(recipe: Recipe, blobs: Blobs, scratch: Path, archive: IO[bytes]) -> None:
    """The same files as a tar archive, with nothing of this host in it."""
    members = {name: blobs.path(sha256) for name, sha256 in recipe.context.items()}
    members["Dockerfile"] = scratch / "Dockerfile"
    members["Dockerfile"].write_text(recipe.dockerfile, encoding="utf-8")
    if recipe.bootstrap:
        members["rootfs.tar"] = scratch / "rootfs.tar"
        unpack_debs(recipe, blobs, members["rootfs.tar"])
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, path in sorted(members.items()):
            cancellation.check()
            entry = tarfile.TarInfo(name)
            entry.size = path.stat().st_size
            entry.mode = 0o755
            with path.open("rb") as content:
                tar.addfile(entry, content)
    archive.seek(0)


def unpack_debs(recipe: Recipe, blobs: Blobs, destination: Path) -> None:
    """Enough of a system for dpkg to run and install itself, made with neither dpkg nor root."""
    # dpkg would leave in place what it is told not to install.
    globs = [*re.findall(r"--path-exclude='(.*?)'", recipe.dockerfile), *_LATER_FILES]
    left_out = re.compile("|".join(map(fnmatch.translate, globs)))
    debs = [blobs.path(package.sha256) for package in recipe.packages if not _LATER_PACKAGES.fullmatch(package.name)]
    with tarfile.open(destination, "w") as rootfs, ThreadPoolExecutor(os.cpu_count()) as pool:
        seen = {"."}
        for entry in _merged_usr():
            seen.add(entry.name)
            rootfs.addfile(entry)
        for members in pool.map(_members, debs):
            cancellation.check()
            for member, content in members:
                if (name := str(member.name)) not in seen and not left_out.match(f"/{name}"):
                    seen.add(name)
                    rootfs.addfile(member, io.BytesIO(content))


def _members(path: Path) -> list[tuple[tarfile.TarInfo, bytes]]:
    from debian.debfile import DebFile

    found = []
    with DebFile(path) as deb:
        data = deb.data.tgz()
        for member in data:
            content = data.extractfile(member) if member.isfile() else None
            found.append((member, content.read() if content else b""))
            member.name = _in_usr(member.name)
            member.pax_headers = {}
            if member.islnk():
                member.linkname = _in_usr(member.linkname)
    return found


def _merged_usr() -> Iterable[tarfile.TarInfo]:
    for name in ("usr", *(f"usr/{merged}" for merged in _MERGED)):
        folder = tarfile.TarInfo(name)
        folder.type = tarfile.DIRTYPE
        folder.mode = 0o755
        yield folder
    for name in _MERGED:
        link = tarfile.TarInfo(name)
        link.type = tarfile.SYMTYPE
        link.linkname = f"usr/{name}"
        yield link


def _in_usr(member_name: str) -> str:
    name = posixpath.normpath(member_name)
    return f"usr/{name}" if name.partition("/")[0] in _MERGED else name
