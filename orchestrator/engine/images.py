"""Builds, finds and removes the engine's images."""

from __future__ import annotations

import io
import re
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

import docker.errors
import requests
from docker.types import CancellableStream

from orchestrator import cancellation
from orchestrator.engine.connection import Engine
from orchestrator.engine.faults import ENGINE_ERRORS, blaming_engine, retry_hiccups

_SILENCE_SECONDS = 3600
_CONTAINER = re.compile(r"^ ---> Running in ([0-9a-f]+)$", re.MULTILINE)
_LAYER = re.compile(r"^ ?-+> ([0-9a-f]{11,64})$", re.MULTILINE)


@dataclass(frozen=True)
class Built:
    log: str
    error: str | None


def exists(engine: Engine, tag: str) -> bool:
    with blaming_engine("look up an image"):
        try:
            retry_hiccups(lambda: engine.api.inspect_image(tag))()
        except docker.errors.NotFound:
            return False
    return True


def remove(engine: Engine, tag: str) -> None:
    with blaming_engine(f"remove {tag}"), suppress(docker.errors.NotFound):
        engine.api.remove_image(tag)


def build(engine: Engine, context: IO[bytes], tag: str, architecture: str) -> Built:
    """Builds from a tar archive, with no network."""
    lines: list[str] = []
    error = None
    try:
        with blaming_engine("build an image"):
            for message in _build_messages(engine, context, tag, architecture):
                lines.append(message.get("stream", ""))
                error = message.get("error", error)
    finally:
        _remove_stages(engine, "".join(lines))
    if error is None and not exists(engine, tag):
        error = "the build ended without an image"
    return Built("".join(lines), error)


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


def read_file(engine: Engine, image: str, path: str) -> bytes:
    """Reads a file out of an image without running it. The image is pulled if the engine lacks it."""
    with blaming_engine(f"pull and read {image}"):
        if not exists(engine, image):
            retry_hiccups(lambda: engine.api.pull(image))()
        host = engine.api.create_host_config(network_mode="none")
        container = engine.api.create_container(image, ["true"], labels=engine.labels, host_config=host)["Id"]
        try:
            return _only_member(b"".join(engine.api.get_archive(container, path)[0]))
        finally:
            engine.api.remove_container(container, force=True)


def _only_member(archive: bytes) -> bytes:
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        member = tar.getmembers()[0]
        content = tar.extractfile(member) if member.isfile() else None
        return content.read() if content else b""
