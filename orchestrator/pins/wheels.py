"""Resolves wheels for an image's platform with uv, and finds them on the user's indexes."""

from __future__ import annotations

import ast
import functools
import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from html.parser import HTMLParser
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

import uv
from packaging import tags
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from orchestrator import cancellation, digests, places, progress
from orchestrator.errors import InfrastructureError, InputError, OrchestratorError
from orchestrator.imaging.contents import contents
from orchestrator.imaging.recipes import Package
from orchestrator.pins.requirements import Interpreter, Requirement
from orchestrator.pins.transport import FetchError, Missing, Transport, local_path
from orchestrator.store.local import Store
from orchestrator.urls import without_secrets

TORCH_INDEX = "https://download.pytorch.org/whl/cpu"


@dataclass(frozen=True)
class PipSettings:
    """`indexes` ends with the main one. `torch_index` is asked only for a CPU torch that the others lack."""

    indexes: list[str]
    find_links: list[str]
    torch_index: str | None
    transport: Transport


def pip_settings() -> PipSettings:
    listed = dict(re.findall(r"^(\S+?)=(['\"].*['\"])$", _pip("config", "list"), re.MULTILINE))

    def setting(name: str) -> str:
        values = (listed.get(f"{section}.{name}") for section in (":env:", "download", "install", "global"))
        return str(ast.literal_eval(next(filter(None, values), "''")))

    indexes = []
    if setting("no-index").lower() not in ("1", "true", "yes", "on"):
        indexes = [*setting("extra-index-url").split(), setting("index-url") or _default_index()]
    torch_index = os.environ.get("ORCHESTRATOR_TORCH_INDEX", TORCH_INDEX)
    return PipSettings(
        indexes=[_as_url(index) for index in indexes],
        find_links=[_as_url(link) for link in setting("find-links").split()],
        torch_index=None if torch_index.lower() in ("", "off") or not indexes else torch_index,
        transport=Transport(setting("cert") or None, setting("proxy") or None),
    )


def _default_index() -> str:
    if found := re.search(r"\(default\s+(https://\S+?)\)", _pip("download", "--help")):
        return found[1]
    raise InfrastructureError("pip does not say what its default index is", "Set PIP_INDEX_URL.")


def _as_url(place: str) -> str:
    return place if re.match(r"\w+:", place) else places.expanded(place).resolve().as_uri()


def _pip(*arguments: str) -> str:
    plain = {"COLUMNS": "1000", "NO_COLOR": "1", "PIP_QUIET": "0", "PIP_REQUIRE_VIRTUALENV": "0"}
    done = subprocess.run(
        [sys.executable, "-P", "-m", "pip", *arguments], capture_output=True, text=True, env=os.environ | plain
    )
    if done.returncode:
        said = (done.stderr or done.stdout).strip()
        raise InfrastructureError(f"pip cannot read its settings: {said}", "Fix what `pip config debug` shows.")
    return done.stdout


class Wheels:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._settings = pip_settings()

    @property
    def transport(self) -> Transport:
        return self._settings.transport

    def urls(self, package: Package) -> Iterator[str]:
        links = self._links(package.name, cpu_torch=package.version.endswith("+cpu") and package.name == "torch")
        return (urldefrag(link).url for link in links if _filename(link) == package.file)

    def resolve(self, requirement: Requirement) -> list[Package]:
        asked = [requirement.lone_wheel] if requirement.lone_wheel else list(requirement.wheels)
        python = requirement.interpreter
        versions = {
            name: self._nearest(name, pin, python) if name in requirement.nearest else pin
            for name, pin in requirement.pins.items()
        }
        pinned = [self._torch(pin, python) if name == "torch" else f"{name}=={pin}" for name, pin in versions.items()]
        platform = "apple-darwin" if python.system == "darwin" else f"manylinux_{python.baseline.replace('.', '_')}"
        held = {name: self._held(name, version, python) for name, version in requirement.held}
        with self._store.scratch() as folder:
            (folder / "without.txt").write_text("\n".join(requirement.without))
            (folder / "pinned.txt").write_text("\n".join(pinned))
            (folder / "held.txt").write_text("\n".join(held.values()))
            command = [
                *(uv.find_uv_bin(), "pip", "compile", "-", "--quiet", "--no-config", "--format=pylock.toml"),
                *("--only-binary=:all:", "--excludes=without.txt", "--no-python-downloads", "--cache-dir=cache"),
                "--overrides=pinned.txt",  # A pin holds whatever the wheel declares. The image proves the import.
                *(["--constraints=held.txt"] if requirement.held else []),
                "--index-strategy=unsafe-best-match",  # What pip does.
                f"--python-version={python.version}",
                f"--python-platform={python.machine}-{platform}",
                *(["--no-deps"] if requirement.lone_wheel else []),
                *([] if self._settings.indexes else ["--no-index"]),
            ]
            pipe = subprocess.PIPE
            settings = self._uv_settings() | {"MACOSX_DEPLOYMENT_TARGET": python.baseline}
            with (
                subprocess.Popen(
                    command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, cwd=folder, env=settings
                ) as solver,
                cancellation.stopped_by(solver.kill),
            ):
                solution, said = solver.communicate("\n".join([*asked, *pinned]))
        if solver.returncode:
            raise _unresolved(requirement, without_secrets(" ".join(said.split())))
        left_out = list(held)
        if dict(requirement.held).get("torch", "").endswith("+cpu") and "+cpu" not in unquote(held["torch"]):
            left_out += contents("export").shared_cuda  # uv saw the default build, but the image has the CPU's.
        return [
            self._package(entry, requirement)
            for entry in tomllib.loads(solution)["packages"]
            if not any(fnmatchcase(entry["name"], glob) for glob in left_out)
        ]

    def _held(self, name: str, version: str, python: Interpreter) -> str:
        is_cpu_torch = name == "torch" and version.endswith("+cpu")
        return self._torch(version.removesuffix("+cpu"), python) if is_cpu_torch else f"{name}=={version}"

    def _uv_settings(self) -> dict[str, str]:
        """pip's settings in uv's words. They go by environment, since an address may hold a password."""
        settings = self._settings
        transport = self.transport
        chosen = {
            "UV_DEFAULT_INDEX": "".join(settings.indexes[-1:]),
            "UV_INDEX": " ".join(settings.indexes[:-1]),
            "UV_FIND_LINKS": ",".join(link for link in settings.find_links if _may_exist(link)),
            "SSL_CERT_FILE": transport.certificates or os.environ.get("REQUESTS_CA_BUNDLE"),
            "HTTP_PROXY": transport.proxy,
            "HTTPS_PROXY": transport.proxy,
        }
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
        return inherited | {name: value for name, value in chosen.items() if value}

    def _torch(self, version: str, python: Interpreter) -> str:
        """PyTorch's own CPU build, where it is on offer. A Mac's only build is one."""
        if python.system == "darwin":
            return f"torch=={version}"
        wanted = SpecifierSet(f"=={version}+cpu")
        try:
            for link, offered in self._offers("torch", python):
                if offered in wanted:
                    return f"torch @ {link}"
        except FetchError as error:
            progress.notice(f"Could not look everywhere for torch {version}+cpu: {error}")
        progress.notice(f"Using the default build of torch {version}, which may take gigabytes of CUDA libraries.")
        return f"torch=={version}"

    def _nearest(self, project: str, pin: str, python: Interpreter) -> str:
        """The pin itself; else the first release after it, which is what a nightly became; else the last before."""
        wanted = Version(Version(pin).public)
        offered = set()
        try:
            for _, version in self._offers(project, python):
                offered.add(Version(version.public))
                if wanted in offered:
                    return str(wanted)
        except FetchError as error:
            if not offered:
                raise InfrastructureError(
                    f"could not list {project}: {error}", "Check the network and pip's settings."
                ) from error
        releases = sorted(release for release in offered if not release.is_prerelease)
        return str(next((release for release in releases if release > wanted), releases[-1] if releases else wanted))

    def _offers(self, project: str, python: Interpreter) -> Iterator[tuple[str, Version]]:
        for link in self._links(project, cpu_torch=project == "torch"):
            if _rank(_filename(link), python) is not None:
                name, version, *_ = parse_wheel_filename(_filename(link))
                if name == project:
                    yield link, version

    def _package(self, entry: dict[str, Any], requirement: Requirement) -> Package:
        offers = {_filename(_url(wheel)): wheel for wheel in entry.get("wheels") or [entry["archive"]]}
        if len(self._settings.indexes) + len(self._settings.find_links) > 1 and "wheels" in entry:
            offers = self._for_the_platform(entry, offers, requirement.interpreter) | offers
        file = min((rank, name) for name in offers if (rank := _rank(name, requirement.interpreter)) is not None)[1]
        url = _url(offers[file])
        size = offers[file].get("size", 0)
        if url.startswith("file:"):
            size = local_path(url).stat().st_size
        sha256 = offers[file].get("hashes", {}).get("sha256") or self.transport.consume(url, digests.of_chunks)
        return Package("python", entry["name"], entry["version"], file, sha256, size)

    def _for_the_platform(self, entry: dict[str, Any], offers: Iterable[str], python: Interpreter) -> dict[str, Any]:
        """uv stops at the first index that has a version. Its plain wheel may lack a library that another's holds."""
        found: dict[str, Any] = {}
        if all(name.endswith("-any.whl") for name in offers):
            with suppress(FetchError):
                for link, version in self._offers(entry["name"], python):
                    if version == Version(entry["version"]) and not _filename(link).endswith("-any.whl"):
                        found.setdefault(_filename(link), {"url": urldefrag(link).url})
        return found

    def _links(self, project: str, cpu_torch: bool) -> Iterator[str]:
        """Lazily, nearest source first. A source that is down raises only after the others were tried."""
        settings = self._settings
        indexes = [*settings.indexes, *([settings.torch_index] if cpu_torch and settings.torch_index else [])]
        pages = [*settings.find_links, *(f"{index.rstrip('/')}/{canonicalize_name(project)}/" for index in indexes)]
        failure = None
        for page in pages:
            try:
                yield from self._page(page)
            except Missing:
                continue
            except FetchError as error:
                failure = error
        if failure:
            raise failure

    def _page(self, url: str) -> Iterable[str]:
        if url.startswith("file:") and (folder := local_path(url)).is_dir():
            if not (folder / "index.html").is_file():
                return [path.as_uri() for path in sorted(folder.glob("*.whl"))]
            url = (folder / "index.html").as_uri()
        anchors = _Anchors()
        anchors.feed(self.transport.read(url).decode(errors="replace"))
        return [urljoin(url, target) for target in anchors.targets]


class _Anchors(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (target := dict(attrs).get("href")):
            self.targets.append(target)


def _unresolved(requirement: Requirement, said: str) -> OrchestratorError:
    if "No solution found" in said and requirement.extends:
        remedy = "Check their names, and that they have wheels. The export image's own versions cannot move."
        return InputError(f"a model's `packages` are not available: {said}", remedy)
    if "No solution found" in said:
        return InputError(
            f"the wheels of {requirement.name} are not available: {said}", "Check the release and its `pins`."
        )
    return InfrastructureError(f"could not resolve {requirement.name}: {said}", "Check the network and pip's settings.")


def _url(offer: dict[str, Any]) -> str:
    return str(offer.get("url") or Path(offer["path"]).resolve().as_uri())


def _filename(url: str) -> str:
    return unquote(urlsplit(url).path.rpartition("/")[2])


def _may_exist(url: str) -> bool:
    """pip passes over a missing folder, where uv would stop."""
    return not url.startswith("file:") or local_path(url).exists()


def _rank(filename: str, python: Interpreter) -> int | None:
    """Lower suits the image better. None does not suit it at all."""
    try:
        offered = parse_wheel_filename(filename)[3]
    except InvalidWheelFilename:
        return None
    ranks = _tag_ranks(python)
    return min((ranks[tag] for tag in offered if tag in ranks), default=None)


@functools.cache
def _tag_ranks(target: Interpreter) -> dict[tags.Tag, int]:
    python, (major, minor) = (tuple(map(int, version.split("."))) for version in (target.version, target.baseline))
    if target.system == "darwin":
        platforms = list(tags.mac_platforms((major, minor), target.machine.replace("aarch64", "arm64")))
    else:
        kinds = [
            *(f"manylinux_2_{glibc}" for glibc in range(minor, 4, -1)),
            "manylinux2014",
            "manylinux2010",
            "manylinux1",
            "linux",
        ]
        platforms = [f"{kind}_{target.machine}" for kind in kinds]
    interpreter = f"cp{python[0]}{python[1]}"
    ordered = [
        *tags.cpython_tags(python, [interpreter], platforms),
        *tags.compatible_tags(python, interpreter, platforms),
    ]
    return {tag: rank for rank, tag in enumerate(ordered)}
