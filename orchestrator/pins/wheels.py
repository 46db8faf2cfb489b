"""Resolves wheels for an image's platform with uv, and finds them on the user's indexes."""

from __future__ import annotations

import functools
import os
import subprocess
import tomllib
from collections.abc import Iterable, Iterator
from html.parser import HTMLParser
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

import uv
from packaging import tags
from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from orchestrator import cancellation, digests, progress
from orchestrator.errors import InfrastructureError, InputError, OrchestratorError
from orchestrator.imaging.recipes import Package
from orchestrator.pins import pip_settings
from orchestrator.pins.transport import Missing, Transport, Unavailable, local_path, redact
from orchestrator.pins.wants import Interpreter, Want
from orchestrator.store.local import Store


class Wheels:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._settings = pip_settings.discover()

    @property
    def transport(self) -> Transport:
        return self._settings.transport

    def urls(self, package: Package) -> Iterator[str]:
        links = self._links(package.name, cpu_torch=package.version.endswith("+cpu") and package.name == "torch")
        return (urldefrag(link).url for link in links if _filename(link) == package.file)

    def resolve(self, want: Want) -> list[Package]:
        requirements = [want.lone_wheel] if want.lone_wheel else list(want.wheels)
        python = want.interpreter
        versions = {
            name: self._nearest(name, pin, python) if name in want.nearest else pin for name, pin in want.pins.items()
        }
        pinned = [self._torch(pin, python) if name == "torch" else f"{name}=={pin}" for name, pin in versions.items()]
        platform = "apple-darwin" if python.system == "darwin" else f"manylinux_{python.baseline.replace('.', '_')}"
        with self._store.scratch() as folder:
            (folder / "without.txt").write_text("\n".join(want.without))
            (folder / "pinned.txt").write_text("\n".join(pinned))
            (folder / "held.txt").write_text("\n".join(self._held(*each, python) for each in want.held))
            command = [
                *(uv.find_uv_bin(), "pip", "compile", "-", "--quiet", "--no-config", "--format=pylock.toml"),
                *("--only-binary=:all:", "--excludes=without.txt", "--no-python-downloads", "--cache-dir=cache"),
                "--overrides=pinned.txt",  # A pin holds whatever the wheel declares. The image proves the import.
                *(["--constraints=held.txt"] if want.held else []),
                "--index-strategy=unsafe-best-match",  # What pip does.
                f"--python-version={python.version}",
                f"--python-platform={python.machine}-{platform}",
                *(["--no-deps"] if want.lone_wheel else []),
                *([] if self._settings.indexes else ["--no-index"]),
            ]
            pipe, settings = subprocess.PIPE, self._uv_settings() | {"MACOSX_DEPLOYMENT_TARGET": python.baseline}
            with (
                subprocess.Popen(
                    command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, cwd=folder, env=settings
                ) as solver,
                cancellation.stopped_by(solver.kill),
            ):
                solution, said = solver.communicate("\n".join([*requirements, *pinned]))
        if solver.returncode:
            raise _unresolved(want, redact(" ".join(said.split())))
        entries = tomllib.loads(solution)["packages"]
        return [self._package(entry, want) for entry in entries if entry["name"] not in dict(want.held)]

    def _held(self, name: str, version: str, python: Interpreter) -> str:
        is_cpu_torch = name == "torch" and version.endswith("+cpu")
        return self._torch(version.removesuffix("+cpu"), python) if is_cpu_torch else f"{name}=={version}"

    def _uv_settings(self) -> dict[str, str]:
        """pip's settings in uv's words. They go by environment, since an address may hold a password."""
        settings, transport = self._settings, self.transport
        chosen = {
            "UV_DEFAULT_INDEX": "".join(settings.indexes[-1:]),
            "UV_INDEX": " ".join(settings.indexes[:-1]),
            "UV_FIND_LINKS": ",".join(each for each in settings.find_links if _may_exist(each)),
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
        wanted = Requirement(f"torch=={version}+cpu").specifier
        try:
            for link, offered in self._offers("torch", python):
                if offered in wanted:
                    return f"torch @ {link}"
        except Unavailable as error:
            progress.notice(f"Could not look everywhere for torch {version}+cpu: {error}")
        progress.notice(f"Using the default build of torch {version}, which may take gigabytes of CUDA libraries.")
        return f"torch=={version}"

    def _nearest(self, project: str, pin: str, python: Interpreter) -> str:
        """The pin itself; else the first release after it, which is what a nightly became; else the last before."""
        wanted, offered = Version(Version(pin).public), set()
        try:
            for _, version in self._offers(project, python):
                offered.add(Version(version.public))
                if wanted in offered:
                    return str(wanted)
        except Unavailable as error:
            if not offered:
                raise InfrastructureError(
                    f"could not list {project}: {error}", "Check the network and pip's settings."
                ) from error
        releases = sorted(each for each in offered if not each.is_prerelease)
        return str(next((each for each in releases if each > wanted), releases[-1] if releases else wanted))

    def _offers(self, project: str, python: Interpreter) -> Iterator[tuple[str, Version]]:
        for link in self._links(project, cpu_torch=project == "torch"):
            if _rank(_filename(link), python) is not None:
                name, version, *_ = parse_wheel_filename(_filename(link))
                if name == project:
                    yield link, version

    def _package(self, entry: dict[str, Any], want: Want) -> Package:
        offers = {_filename(_url(each)): each for each in entry.get("wheels") or [entry["archive"]]}
        file = min((rank, name) for name in offers if (rank := _rank(name, want.interpreter)) is not None)[1]
        url, size = _url(offers[file]), offers[file].get("size", 0)
        if url.startswith("file:"):
            size = local_path(url).stat().st_size
        sha256 = offers[file].get("hashes", {}).get("sha256") or self.transport.consume(url, digests.of_chunks)
        return Package("python", entry["name"], entry["version"], file, sha256, size)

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
            except Unavailable as error:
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


def _unresolved(want: Want, said: str) -> OrchestratorError:
    if "No solution found" in said and want.extends:
        remedy = "Check their names, and that they have wheels. The export image's own versions cannot move."
        return InputError(f"a model's `packages` cannot be had: {said}", remedy)
    if "No solution found" in said:
        return InputError(f"the wheels of {want.name} cannot be had: {said}", "Check the release and its `pins`.")
    return InfrastructureError(f"could not resolve {want.name}: {said}", "Check the network and pip's settings.")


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
            *(f"manylinux_2_{each}" for each in range(minor, 4, -1)),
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
