"""Real servers on loopback: seaweedfs for S3, and Debian's registry. Each is installed when it is first needed."""

import json
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import obstore
import platformdirs
import pytest
import requests
from obstore.exceptions import BaseError
from obstore.store import S3Store

from orchestrator import files

_PROGRAMS = platformdirs.user_cache_path("orchestrator-tests") / "servers"
_WRITER, _READER = ("writer-id", "writer-secret-8d1f"), ("reader-id", "reader-secret-52ac")


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@dataclass(frozen=True)
class S3:
    endpoint: str

    def new_cache(self):
        """The URL of an empty one."""
        return f"s3://cache/{secrets.token_hex(4)}"

    def environment(self, may_write=True):
        key, secret = _WRITER if may_write else _READER
        return {"AWS_ENDPOINT_URL": self.endpoint, "AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret}

    def objects(self, url):
        """For looking behind the product's back."""
        keys = dict(zip(("access_key_id", "secret_access_key"), _WRITER, strict=True))
        options = {"client_options": {"allow_http": True, "timeout": "20s"}, "retry_config": {"max_retries": 0}}
        return S3Store.from_url(url, endpoint=self.endpoint, **keys, **options)


@contextmanager
def seaweedfs():
    ports = ["master.port", "volume.port", "filer.port", "s3.port"]
    ports = dict(zip([*ports, *(f"{name}.grpc" for name in ports)], free_ports(8), strict=True))
    server = S3(f"http://127.0.0.1:{ports['s3.port']}")
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": actions}
        for (key, secret), actions in ((_WRITER, ["Admin", "Read", "Write", "List"]), (_READER, ["Read", "List"]))
    ]
    identities.append({"name": "anonymous", "actions": ["Read:cache", "List:cache"]})
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "s3.json").write_text(json.dumps({"identities": identities}))
        command = [
            *(
                from_conda_forge("weed", "seaweedfs"),
                f"-logdir={folder}",
                "server",
                f"-dir={folder}",
                "-s3",
                f"-s3.config={folder}/s3.json",
            ),
            # By itself it would take the host's outside address, and report to its makers.
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none"),
            *("-s3.port.iceberg=0", "-volume.max=64", "-volume.minFreeSpace=0", "-master.volumeSizeLimitMB=1024"),
            *(f"-{name}={port}" for name, port in ports.items()),
        ]

        def write():
            """An administrator's first upload makes the bucket. The second waits some seconds for its volumes."""
            for name in ("first", "second"):
                obstore.put(server.objects("s3://cache"), name, b"ready")

        with _running(command, folder, write):
            yield server


@contextmanager
def oci_registry(engine):
    """Yields its host and port."""
    address = f"127.0.0.1:{free_ports(1)[0]}"
    with tempfile.TemporaryDirectory() as folder:
        settings = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": folder}}, "http": {"addr": address}}
        Path(folder, "config.yml").write_text(json.dumps(settings))
        command = [_registry(engine), "serve", "config.yml"]
        with _running(command, folder, lambda: requests.get(f"http://{address}/v2/", timeout=5).raise_for_status()):
            yield address


@pytest.fixture(scope="session")
def s3():
    with seaweedfs() as server:
        yield server


@contextmanager
def _running(command, folder, ask):
    log, deadline = Path(folder, "server.log"), time.monotonic() + 120
    with log.open("wb") as output, subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as process:
        try:
            while True:
                with suppress(BaseError, OSError):
                    ask()
                    break
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-2000:]
                time.sleep(0.2)
            yield
        finally:
            process.kill()


def from_conda_forge(name, package=None):
    with files.exclusively(_PROGRAMS / f"{name}.lock"):
        program = Path(shutil.which(name) or _PROGRAMS / (package or name) / "bin" / name)
        if not program.exists():
            assert shutil.which("micromamba"), f"The tests need `{name}` on the PATH, or micromamba to get it."
            create = ["micromamba", "create", "--quiet", "--yes", "--prefix", program.parents[1]]
            subprocess.run([*create, "--channel", "conda-forge", package or name], check=True)
    return program


def _registry(engine):
    """It is taken out of Debian's package, since installing that would start a service on every address."""
    from debian.debfile import DebFile

    from orchestrator.imaging.contents import host_architecture
    from orchestrator.pins.registries import Registries
    from orchestrator.pins.requirements import Requirement
    from orchestrator.store.local import open_store

    with files.exclusively(_PROGRAMS / "registry.lock"):
        program = Path(shutil.which("docker-registry") or _PROGRAMS / "docker-registry")
        if not program.exists():
            with open_store(_PROGRAMS / "downloads") as store, files.replacing(program) as partial:
                registries = Registries(store, lambda: engine, offline=False)
                resolved = registries.resolve(
                    Requirement("registry", host_architecture(), "bookworm", debs=(program.name,))
                )
                (package,) = [each for each in resolved if each.name == program.name]
                registries.fetch([package], "the registry")
                with DebFile(store.blobs.path(package.sha256)) as deb:
                    partial.write_bytes(deb.data.get_content(f"usr/bin/{program.name}"))
                partial.chmod(0o755)
    return program
