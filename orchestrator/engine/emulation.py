"""Whether an engine runs programs of another architecture. It is found by running one, which needs no download."""

from __future__ import annotations

import io
import json
import secrets
import struct
import tarfile
from collections.abc import Mapping
from contextlib import suppress

import docker.errors
from docker.types import LogConfig

from orchestrator import digests
from orchestrator.engine import images
from orchestrator.engine.client import ENGINE_ERRORS, engine_errors
from orchestrator.engine.connection import Engine
from orchestrator.errors import InfrastructureError

REMEDY = (
    "Turn on the engine's emulation: Rosetta in Docker Desktop's settings, `colima start --vz-rosetta`, "
    "or on Linux the package qemu-user-static."
)

# ELF's number for each machine, and its code for exit(0).
_MACHINES = {
    "amd64": (62, bytes.fromhex("b83c000000 31ff 0f05")),
    "arm64": (183, bytes.fromhex("a80b80d2 000080d2 010000d4")),
}


def require(engine: Engine, architecture: str, needed_by: str) -> None:
    if not can_run(engine, architecture):
        message = f"{needed_by} is for {architecture}, which this {engine.architecture} engine does not emulate"
        raise InfrastructureError(message, REMEDY)


def can_run(engine: Engine, architecture: str) -> bool:
    return architecture == engine.architecture or "exec format error" not in probe(engine, architecture).lower()


def probe(engine: Engine, architecture: str) -> str:
    """What the engine says when it runs a program that only exits. It is empty if that worked."""
    name = secrets.token_hex(8)
    tag = f"localhost/orchestrator/probe:{name}"
    images.load(engine, [_image(architecture, tag, name)])
    try:
        with engine_errors(f"try a program for {architecture}"):
            return _run(engine, tag)
    finally:
        images.remove(engine, tag)


def _run(engine: Engine, tag: str) -> str:
    host = engine.api.create_host_config(network_mode="none", log_config=LogConfig(type="json-file"))
    container = engine.api.create_container(tag, ["/probe"], labels=engine.labels, host_config=host)["Id"]
    try:
        engine.api.start(container)
        engine.api.wait(container, timeout=60)
        return engine.api.logs(container).decode(errors="replace")
    except docker.errors.APIError as refusal:
        return str(refusal.explanation)
    finally:
        with suppress(*ENGINE_ERRORS):
            engine.api.remove_container(container, force=True)


def _image(architecture: str, tag: str, name: str) -> bytes:
    """`name` gives it an id of its own, so that processes do not remove each other's."""
    layer = _tar({"probe": program(architecture)})
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{digests.of_bytes(layer)}"]}
    config = {"architecture": architecture, "os": "linux", "config": {"Labels": {"probe": name}}, "rootfs": rootfs}
    manifest = [{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": [tag]}]
    documents = {"manifest.json": json.dumps(manifest).encode(), "config.json": json.dumps(config).encode()}
    return _tar(documents | {"layer.tar": layer})


def program(architecture: str) -> bytes:
    """A static ELF executable: its header, the header of its one segment, and the code."""
    machine, code = _MACHINES[architecture]
    address = 0x400000
    header_size = 64
    segment_size = 56
    start = header_size + segment_size
    size = start + len(code)
    header = struct.pack("<HHIQQQI", 2, machine, 1, address + start, header_size, 0, 0)
    counts = struct.pack("<6H", header_size, segment_size, 1, 64, 0, 0)
    segment = struct.pack("<II6Q", 1, 5, 0, address, address, size, size, 0x10000)
    return b"\x7fELF\2\1\1".ljust(16, b"\0") + header + counts + segment + code


def _tar(files: Mapping[str, bytes]) -> bytes:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            entry.mode = 0o755
            tar.addfile(entry, io.BytesIO(content))
    return archive.getvalue()
