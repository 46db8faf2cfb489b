"""Resolves Debian packages from a mirror's signed index. It follows apt's settings, but needs no apt."""

from __future__ import annotations

import functools
import lzma
import os
import re
import shutil
import subprocess
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pysequoia
from debian.deb822 import Deb822, PkgRelation, Release
from pydantic import BaseModel, ValidationError

from orchestrator import digests, progress
from orchestrator.engine.on_demand import OnDemand
from orchestrator.errors import InfrastructureError, SettingError
from orchestrator.imaging.recipes import Package
from orchestrator.pins.requirements import Requirement
from orchestrator.pins.transport import FetchError, Missing, Transport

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
        raise FetchError(archive, "its answer is no list of files") from error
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


def discover_settings(engine: OnDemand, root: Path = Path("/")) -> AptSettings:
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


class DebianIndex:
    """One release's packages. A release is consistent in itself, so versions need no solving."""

    def __init__(self, text: str) -> None:
        # Parsing all 60,000 entries would take far longer than the few hundred that are needed.
        self._entries: dict[str, str] = {}
        self._providers: dict[str, list[str]] = defaultdict(list)
        self.essential: list[str] = []
        for entry in filter(None, text.strip().split("\n\n")):
            name = entry.partition("\n")[0].removeprefix("Package: ")
            self._entries[name] = entry
            if "\nEssential: yes" in entry:
                self.essential.append(name)
            if provides := re.search(r"\nProvides: (.*)", entry):
                for virtual in provides[1].split(","):
                    self._providers[virtual.split()[0]].append(name)

    def closure(self, names: Iterable[str]) -> list[Package]:
        chosen: dict[str, Deb822] = {}
        pending = [[name] for name in names]
        while pending:
            # Settle what leaves no choice first: it often satisfies a choice, too.
            pending.sort(key=lambda alternatives: len(self._options(alternatives)) == 1)
            alternatives = pending.pop()
            if not (options := self._options(alternatives)):
                raise InfrastructureError(f"the Debian mirror has no {alternatives[0]}", "Use a full mirror.")
            if not chosen.keys() & options:
                entry = chosen[options[0]] = Deb822(self._entries[options[0]])
                relations = ", ".join(filter(None, (entry.get("Pre-Depends"), entry.get("Depends"))))
                groups = PkgRelation.parse_relations(relations) if relations else []
                pending += [[relation["name"] for relation in group] for group in groups]
        return [
            Package("debian", name, entry["Version"], entry["Filename"], entry["SHA256"], int(entry["Size"]))
            for name, entry in sorted(chosen.items())
        ]

    def _options(self, alternatives: list[str]) -> list[str]:
        return [
            entry for name in alternatives for entry in ([name] if name in self._entries else self._providers[name])
        ]


class Debian:
    def __init__(self, engine: OnDemand) -> None:
        self._settings = discover_settings(engine)
        self._indexes: dict[tuple[str, str], DebianIndex] = {}
        self._archive = functools.cache(self._settings.archive)
        self._asking_the_archive = threading.Lock()
        self._archive_is_down = False

    @property
    def transport(self) -> Transport:
        return self._settings.transport

    def urls(self, package: Package) -> Iterator[str]:
        """Mirrors drop superseded files, which an archive may still have."""
        yield from (f"{mirror}/{package.file}" for mirror in self._settings.mirrors)
        chosen = os.environ.get("ORCHESTRATOR_DEBIAN_ARCHIVE", "").split()
        if not chosen:
            yield from self._archived(package)
        elif chosen != ["off"]:
            yield from (f"{mirror.rstrip('/')}/{package.file}" for mirror in chosen)

    def _archived(self, package: Package) -> list[str]:
        """One question at a time, since the archive limits its callers. One that is down is not asked again."""
        with self._asking_the_archive:
            try:
                if not self._archive_is_down and (archive := self._archive()):
                    return archive_urls(archive, package, self.transport)
            except (FetchError, InfrastructureError) as error:
                self._archive_is_down = True
                progress.notice(f"Debian's archive could not be asked for {package.filename}: {error}")
        return []

    def resolve(self, requirement: Requirement) -> list[Package]:
        """The whole system, the packages of the base included."""
        key = (requirement.release, requirement.architecture)
        if key not in self._indexes:
            self._indexes[key] = self._load(*key)
        index = self._indexes[key]
        system = index.closure(
            [*index.essential, *(requirement.base.debs if requirement.base else ()), *requirement.debs]
        )
        return [*system, *requirement.debian_sources]

    def _load(self, release: str, architecture: str) -> DebianIndex:
        complaints = []
        for mirror in self._settings.mirrors:
            try:
                return DebianIndex(self._signed_index(f"{mirror}/dists/{release}", release, architecture))
            except FetchError as error:
                complaints.append(str(error))
        raise InfrastructureError(
            f"no Debian mirror gave the index of {release}: {'; '.join(complaints)}",
            "Check the network and apt's sources, or set ORCHESTRATOR_DEBIAN_MIRROR.",
        )

    def _signed_index(self, url: str, release: str, architecture: str) -> str:
        signed = self.transport.read(f"{url}/InRelease")
        try:
            keys = pysequoia.Cert.split_bytes(self._settings.keyring())
            fields = Release(pysequoia.verify(signed, lambda _: keys).bytes)
        except RuntimeError as error:
            raise FetchError(f"{url}/InRelease", "it is not signed by a key of Debian's keyring") from error
        name = f"main/binary-{architecture}/Packages.xz"
        compressed = self.transport.read(f"{url}/{name}")
        expected = [listed["sha256"] for listed in fields.get("SHA256", ()) if listed["name"] == name]
        if fields.get("Codename") != release or expected != [digests.of_bytes(compressed)]:
            raise FetchError(f"{url}/{name}", "it is not the file that was signed")
        return lzma.decompress(compressed).decode()
