"""Where Debian's packages come from, and whose signature they need, by the user's own settings."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from debian.deb822 import Deb822
from pydantic import BaseModel, ValidationError

from orchestrator.engine.on_demand import OnDemand
from orchestrator.errors import SettingError
from orchestrator.imaging.recipes import Package
from orchestrator.pins.transport import Missing, Transport, Unavailable

OFFICIAL_IMAGE = "docker.io/library/debian@sha256:88200866dfff7ea7f5cbcb6ec7c8a701889efe6fe859fe64d6990e4b07ea4171"

_KEYRING = "usr/share/keyrings/debian-archive-keyring.gpg"
_IMAGE_SOURCES = "etc/apt/sources.list.d/debian.sources"
_SUITES = {"bullseye", "bookworm", "trixie", "forky", "duke", "oldstable", "stable", "testing", "unstable", "sid"}


class _ArchivedFile(BaseModel):
    name: str


class _ArchiveAnswer(BaseModel):
    fileinfo: dict[str, list[_ArchivedFile]] = {}
    """By the archive's hash of each file, the names that it has had."""


def archive_address_in(text: str) -> str | None:
    """The archive's, from a text that names one of its days, as apt's settings and the official image's sources do."""
    found = re.search(r"(https?://[^\s\"']+)/archive/debian/(@SNAPSHOTID@|\d{8}T\d{6}Z)", text)
    return found[1] if found else None


def archive_urls(archive: str, package: Package, transport: Transport) -> list[str]:
    """It is asked by name and version, which every lock has. What it gives is checked against the lock as usual."""
    kind, files = ("package", "srcfiles") if package.is_debian_source else ("binary", "binfiles")
    question = f"{archive}/mr/{kind}/{quote(package.name)}/{quote(package.version)}/{files}?fileinfo=1"
    try:
        answer = _ArchiveAnswer.model_validate_json(transport.read(question))
    except Missing:
        return []
    except ValidationError as error:
        raise Unavailable(archive, "its answer is no list of files") from error
    return [
        f"{archive}/file/{quote(digest, safe='')}"
        for digest, known_as in answer.fileinfo.items()
        if any(file.name == package.filename for file in known_as)
    ]


@dataclass(frozen=True)
class AptSettings:
    """The keyring and the archive's address are seldom needed, and may cost an image pull, so are read on demand."""

    mirrors: list[str]
    keyring: Callable[[], bytes]
    archive: Callable[[], str | None]
    transport: Transport


def discover(engine: OnDemand, root: Path = Path("/")) -> AptSettings:
    """From our variables, else the host's apt, else the apt of an official Debian image."""

    def from_image(path: str) -> bytes:
        from orchestrator.engine import images

        return images.read_file(engine(), os.environ.get("ORCHESTRATOR_DEBIAN_IMAGE") or OFFICIAL_IMAGE, f"/{path}")

    def keyring() -> bytes:
        if chosen := os.environ.get("ORCHESTRATOR_DEBIAN_KEYRING"):
            return Path(chosen).read_bytes()
        return (root / _KEYRING).read_bytes() if (root / _KEYRING).is_file() else from_image(_KEYRING)

    def archive() -> str | None:
        on_the_host = archive_address_in(_archive_setting() + _text(root / _IMAGE_SOURCES))
        return on_the_host or archive_address_in(from_image(_IMAGE_SOURCES).decode())

    apt = root / "etc/apt"
    mirrors = configured_mirrors(root)
    if not mirrors:
        mirrors = list(_mirrors(from_image(_IMAGE_SOURCES).decode(), ".sources", root))
    if not mirrors:
        raise SettingError("no Debian mirror is configured", "Set ORCHESTRATOR_DEBIAN_MIRROR to the URL of one.")
    configuration = "\n".join(_text(path) for path in [*sorted(apt.glob("apt.conf.d/*")), apt / "apt.conf"])
    proxies = re.findall(r'^\s*Acquire::https?::Proxy\s+"(\w+://[^"]+)"', configuration, re.MULTILINE | re.IGNORECASE)
    unique = list(dict.fromkeys(mirror.rstrip("/") for mirror in mirrors))
    return AptSettings(unique, keyring, archive, Transport(proxy=proxies[-1] if proxies else None))


def configured_mirrors(root: Path = Path("/")) -> list[str]:
    if chosen := os.environ.get("ORCHESTRATOR_DEBIAN_MIRROR", "").split():
        return chosen
    # On Ubuntu a source whose suite is `stable` is some vendor's, not Debian's.
    if not re.search(r"^ID=\"?debian\"?$", _text(root / "etc/os-release"), re.MULTILINE):
        return []
    paths = [root / "etc/apt/sources.list", *sorted(root.glob("etc/apt/sources.list.d/*"))]
    return [mirror for path in paths for mirror in _mirrors(_text(path), path.suffix, root)]


def _archive_setting() -> str:
    """apt has one from version 2.7 on."""
    if not shutil.which("apt-config"):
        return ""
    command = ["apt-config", "dump", "Acquire::Snapshots::URI::Origin::Debian"]
    return subprocess.run(command, capture_output=True, text=True).stdout


def _mirrors(text: str, suffix: str, root: Path) -> Iterator[str]:
    for uris, suites, components in _sources(text, suffix):
        if _SUITES.intersection(suites) and "main" in components:
            for uri in uris:
                if uri.startswith("mirror+file:"):  # As on Debian's cloud images.
                    listed = _text(root / uri.removeprefix("mirror+file:").lstrip("/"))
                    yield from re.findall(r"^https?://\S+", listed, re.MULTILINE)
                elif uri.startswith(("http:", "https:", "file:")):
                    yield uri


def _sources(text: str, suffix: str) -> Iterator[tuple[list[str], list[str], list[str]]]:
    if suffix == ".list":
        for uri, suite, rest in re.findall(r"^\s*deb\s+(?:\[[^\]]*\]\s*)?(\S+)\s+(\S+)([^#\n]*)", text, re.MULTILINE):
            yield [uri], [suite], rest.split()
    elif suffix == ".sources":
        for entry in Deb822.iter_paragraphs(text, use_apt_pkg=False):
            if "deb" in entry.get("Types", "").split() and entry.get("Enabled", "yes") != "no":
                yield (
                    entry.get("URIs", "").split(),
                    entry.get("Suites", "").split(),
                    entry.get("Components", "").split(),
                )


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
