"""Finds a locked file that Debian's mirrors have dropped in Debian's archive, which keeps every file that they had."""

from __future__ import annotations

import re
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from orchestrator.imaging.recipes import Package
from orchestrator.pins.transport import Missing, Transport, Unavailable


class _File(BaseModel):
    name: str


class _Answer(BaseModel):
    fileinfo: dict[str, list[_File]] = {}
    """By the archive's hash of each file, the names that it has had."""


def address_in(text: str) -> str | None:
    """The archive's, from a text that names one of its days, as apt's settings and the official image's sources do."""
    found = re.search(r"(https?://[^\s\"']+)/archive/debian/(@SNAPSHOTID@|\d{8}T\d{6}Z)", text)
    return found[1] if found else None


def urls(archive: str, package: Package, transport: Transport) -> list[str]:
    """It is asked by name and version, which every lock has. What it gives is checked against the lock as usual."""
    kind, files = ("package", "srcfiles") if package.is_debian_source else ("binary", "binfiles")
    question = f"{archive}/mr/{kind}/{quote(package.name)}/{quote(package.version)}/{files}?fileinfo=1"
    try:
        answer = _Answer.model_validate_json(transport.read(question))
    except Missing:
        return []
    except ValidationError as error:
        raise Unavailable(archive, "its answer is no list of files") from error
    return [
        f"{archive}/file/{quote(digest, safe='')}"
        for digest, known_as in answer.fileinfo.items()
        if any(file.name == package.filename for file in known_as)
    ]
