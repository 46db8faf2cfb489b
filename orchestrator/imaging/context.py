"""Lays out a recipe's build context, for the engine and for `render` alike."""

from __future__ import annotations

import posixpath
import tarfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from orchestrator import cancellation, files
from orchestrator.imaging.recipes import Recipe
from orchestrator.store.blobs import Blobs

# Debian 12 expects these to be links into /usr before any package is unpacked.
_MERGED = ("bin", "sbin", "lib", "lib64")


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
            _unpack_debs(recipe, blobs, partial)
    files.write_text(folder / "Dockerfile", recipe.dockerfile)


def write_archive(recipe: Recipe, blobs: Blobs, scratch: Path, archive: IO[bytes]) -> None:
    """The same files as a tar archive, with nothing of this host in it."""
    members = {name: blobs.path(sha256) for name, sha256 in recipe.context.items()}
    members["Dockerfile"] = scratch / "Dockerfile"
    members["Dockerfile"].write_text(recipe.dockerfile, encoding="utf-8")
    if recipe.bootstrap:
        members["rootfs.tar"] = scratch / "rootfs.tar"
        _unpack_debs(recipe, blobs, members["rootfs.tar"])
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, path in sorted(members.items()):
            cancellation.check()
            entry = tarfile.TarInfo(name)
            entry.size = path.stat().st_size
            entry.mode = 0o755
            with path.open("rb") as content:
                tar.addfile(entry, content)
    archive.seek(0)


def _unpack_debs(recipe: Recipe, blobs: Blobs, destination: Path) -> None:
    """Enough of a system for dpkg to run and install itself, made with neither dpkg nor root."""
    from debian.debfile import DebFile

    with tarfile.open(destination, "w") as rootfs:
        seen = {"."}
        for entry in _merged_usr():
            seen.add(entry.name)
            rootfs.addfile(entry)
        for package in recipe.packages:
            cancellation.check()
            with DebFile(blobs.path(package.sha256)) as deb:
                data = deb.data.tgz()
                for member in data:
                    content = data.extractfile(member) if member.isfile() else None
                    if (name := _in_usr(member.name)) in seen:
                        continue
                    seen.add(name)
                    member.name = name
                    member.pax_headers = {}
                    if member.islnk():
                        member.linkname = _in_usr(member.linkname)
                    rootfs.addfile(member, content)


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
