"""Resolves Debian packages from a mirror's signed index, with no apt on the host."""

from __future__ import annotations

import functools
import lzma
import os
import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator

import pysequoia
from debian.deb822 import Deb822, PkgRelation, Release

from orchestrator import digests, progress
from orchestrator.engine.on_demand import OnDemand
from orchestrator.errors import InfrastructureError
from orchestrator.imaging.recipes import Package
from orchestrator.pins import apt_settings
from orchestrator.pins.requirements import Requirement
from orchestrator.pins.transport import Transport, Unavailable


class Index:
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
        self._settings = apt_settings.discover(engine)
        self._indexes: dict[tuple[str, str], Index] = {}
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
                    return apt_settings.archive_urls(archive, package, self.transport)
            except (Unavailable, InfrastructureError) as error:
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

    def _load(self, release: str, architecture: str) -> Index:
        complaints = []
        for mirror in self._settings.mirrors:
            try:
                return Index(self._signed_index(f"{mirror}/dists/{release}", release, architecture))
            except Unavailable as error:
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
            raise Unavailable(f"{url}/InRelease", "it is not signed by a key of Debian's keyring") from error
        name = f"main/binary-{architecture}/Packages.xz"
        compressed = self.transport.read(f"{url}/{name}")
        expected = [listed["sha256"] for listed in fields.get("SHA256", ()) if listed["name"] == name]
        if fields.get("Codename") != release or expected != [digests.of_bytes(compressed)]:
            raise Unavailable(f"{url}/{name}", "it is not the file that was signed")
        return lzma.decompress(compressed).decode()
