"""Builds, finds, moves and removes the engine's images."""

from __future__ import annotations

import io
import re
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

import docker.auth
import docker.credentials
import docker.errors
import requests
from docker.types import CancellableStream

from orchestrator import cancellation, progress
from orchestrator.engine.client import ENGINE_ERRORS, engine_errors, retry_transient
from orchestrator.engine.connection import Engine
from orchestrator.errors import InfrastructureError, SettingError

_SILENCE_SECONDS = 3600
_PIECE = 1 << 20
_REGISTRY_REMEDY = "Check the registry's address, and `docker login` to it."
_CONTAINER = re.compile(r"^ ---> Running in ([0-9a-f]+)$", re.MULTILINE)
_LAYER = re.compile(r"^ ?-+> ([0-9a-f]{11,64})$", re.MULTILINE)


@dataclass(frozen=True)
class BuiltImage:
    log: str
    error: str | None


def describe(engine: Engine, tag: str) -> dict[str, Any] | None:
    with engine_errors("look up an image"):
        try:
            return dict(retry_transient(lambda: engine.api.inspect_image(tag))())
        except docker.errors.NotFound:
            return None


def exists(engine: Engine, tag: str) -> bool:
    return describe(engine, tag) is not None


def remove(engine: Engine, tag: str) -> None:
    with engine_errors(f"remove {tag}"), suppress(docker.errors.NotFound):
        engine.api.remove_image(tag)


def build(engine: Engine, context: IO[bytes], tag: str, architecture: str) -> BuiltImage:
    """Builds from a tar archive, with no network."""
    lines: list[str] = []
    error = None
    try:
        with engine_errors("build an image"):
            for message in _build_messages(engine, context, tag, architecture):
                lines.append(message.get("stream", ""))
                error = message.get("error", error)
    finally:
        _remove_stages(engine, "".join(lines))
    if error is None and not exists(engine, tag):
        error = "the build ended without an image"
    return BuiltImage("".join(lines), error)


def _build_messages(engine: Engine, context: IO[bytes], tag: str, architecture: str) -> Iterator[dict[str, Any]]:
    with engine.address.client(timeout=_SILENCE_SECONDS) as api:
        # Closing the response is the only way to cancel a build, and the SDK does not hand it out.
        responses: list[requests.Response] = []
        api.hooks["response"].append(lambda response, **_: responses.append(response))
        messages = api.build(
            fileobj=context,
            custom_context=True,
            tag=tag,
            platform=f"linux/{architecture}",
            # Podman 4 ignores "none" and gives the host's network. "1" is its own number for no network.
            network_mode="1" if engine.name == "Podman" else "none",
            nocache=True,
            rm=True,
            forcerm=True,
            pull=False,
            decode=True,
            use_config_proxy=False,
            timeout=_SILENCE_SECONDS,
        )
        with cancellation.stopped_by(CancellableStream(messages, responses[-1]).close):
            yield from messages


def _remove_stages(engine: Engine, log: str) -> None:
    """Earlier stages hold the downloads. The engine refuses to remove the layers of a finished image."""
    # After a cancelled build the engine removes its container by itself, but a private one stops too soon.
    for container in _CONTAINER.findall(log)[-1:]:
        with suppress(*ENGINE_ERRORS):
            engine.api.remove_container(container, force=True)
        with suppress(*ENGINE_ERRORS):
            engine.api.wait(container, timeout=60, condition="removed")
    for layer in reversed(_LAYER.findall(log)):
        with suppress(*ENGINE_ERRORS):
            if not engine.api.inspect_image(layer).get("RepoTags"):
                engine.api.remove_image(layer)


def export(engine: Engine, tag: str, archive: IO[bytes]) -> None:
    """Writes an image's files as one tar archive."""
    with (
        engine_errors(f"read {tag}"),
        _unstarted(engine, tag) as container,
        engine.address.client(timeout=_SILENCE_SECONDS) as api,
    ):
        for chunk in api.export(container):
            cancellation.check()
            archive.write(chunk)


def unpack(engine: Engine, tag: str) -> None:
    """The containerd store leaves an image of another architecture packed, and then fails to build on it."""
    with engine_errors(f"unpack {tag}"), _unstarted(engine, tag):
        pass


def history(engine: Engine, tag: str) -> list[str]:
    """What made each of its layers, from the bottom."""
    with engine_errors("look up an image"):
        return [entry["CreatedBy"] for entry in reversed(engine.api.history(tag))]


def reuses_layers(engine: Engine) -> bool:
    """Whether `load` takes an archive without the layers that the engine has. Only Docker's classic store does."""
    with engine_errors("describe itself"):
        return engine.name == "Docker" and "io.containerd.snapshotter" not in str(engine.api.info().get("DriverStatus"))


def load(engine: Engine, archive: Iterable[bytes]) -> None:
    def checked() -> Iterator[bytes]:
        """Each piece is a system call or three, and most files of a layer are small."""
        pending = bytearray()
        for chunk in archive:
            pending += chunk
            if len(pending) >= _PIECE:
                cancellation.check()
                yield bytes(pending)
                pending.clear()
        if pending:  # An empty piece would end the request.
            yield bytes(pending)

    with engine_errors("load an image"), engine.address.client(timeout=_SILENCE_SECONDS) as api:
        _follow(api.load_image(checked(), quiet=True), "load an image", "Check its free space, and try again.")


def push(engine: Engine, tag: str, repository: str) -> str:
    """Returns the digest by which the registry knows it. The engine's own credentials for that registry are used."""
    version = tag.rpartition(":")[2]
    login = _login(repository)
    with engine_errors(f"push to {repository}"), engine.address.client(timeout=_SILENCE_SECONDS) as api:
        api.tag(tag, repository, version, force=True)
        try:
            messages = api.push(repository, version, stream=True, decode=True, auth_config=login)
            said = _follow(messages, f"push to {repository}", _REGISTRY_REMEDY)
        finally:
            remove(engine, f"{repository}:{version}")
    if not (digest := re.search(r"digest: (sha256:[0-9a-f]{64})", said)):
        raise InfrastructureError(f"the push to {repository} ended without a digest", _REGISTRY_REMEDY)
    return digest[1]


def pull(engine: Engine, reference: str) -> None:
    """If `reference` ends in a digest, the engine checks all that it gets against that."""
    try:
        login = _login(reference)
    except SettingError as error:  # Many images need none.
        progress.notice(f"Pulling with no login, since {error.message}.")
        login = {}
    with engine_errors(f"pull {reference}"), engine.address.client(timeout=_SILENCE_SECONDS) as api:
        messages = retry_transient(lambda: api.pull(reference, stream=True, decode=True, auth_config=login))()
        _follow(messages, f"pull {reference}", _REGISTRY_REMEDY)


def _login(image: str) -> dict[str, Any]:
    """The user's credentials for this image's registry alone."""
    registry, _ = docker.auth.resolve_repository_name(image)
    try:
        return dict(docker.auth.load_config().resolve_authconfig(registry) or {})
    except (docker.errors.DockerException, docker.credentials.StoreError, ValueError, KeyError) as error:
        raise SettingError(
            f"Docker's credential helper gave no login for {registry}: {error.__cause__ or error}",
            "Repair the helper, or remove `credsStore` and `credHelpers` from Docker's config.json.",
        ) from error


def name(engine: Engine, image: str, tag: str) -> None:
    repository, _, version = tag.rpartition(":")
    with engine_errors(f"tag {tag}"):
        engine.api.tag(image, repository, version, force=True)


def _follow(messages: Iterable[dict[str, Any]], doing: str, remedy: str) -> str:
    """The SDK raises nothing for a failure that comes after the reply has begun. Returns the last status."""
    status = ""
    for message in messages:
        cancellation.check()
        if error := message.get("error") or (message.get("errorDetail") or {}).get("message"):
            raise InfrastructureError(f"the container engine failed to {doing}: {error}", remedy)
        status = message.get("status", status)
    return status


@contextmanager
def _unstarted(engine: Engine, image: str) -> Iterator[str]:
    host = engine.api.create_host_config(network_mode="none")
    container = engine.api.create_container(image, ["true"], labels=engine.labels, host_config=host)["Id"]
    try:
        yield container
    finally:
        engine.api.remove_container(container, force=True)


def read_file(engine: Engine, image: str, path: str) -> bytes:
    """Reads a file out of an image without running it. The image is pulled if the engine lacks it."""
    if not exists(engine, image):
        pull(engine, image)
    with engine_errors(f"read {image}"), _unstarted(engine, image) as container:
        return _only_member(b"".join(engine.api.get_archive(container, path)[0]))


def _only_member(archive: bytes) -> bytes:
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        member = tar.getmembers()[0]
        content = tar.extractfile(member) if member.isfile() else None
        return content.read() if content else b""
