"""The docker SDK's client: which of its errors are retried or reported, and where the user's engine listens."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import docker
import docker.errors
import requests
import urllib3.exceptions
from docker.tls import TLSConfig
from docker.utils import kwargs_from_env
from docker.utils.socket import SocketError
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from orchestrator import cancellation, digests
from orchestrator.errors import InfrastructureError

ENGINE_ERRORS = (
    docker.errors.DockerException,
    requests.RequestException,
    urllib3.exceptions.HTTPError,
    SocketError,
    ConnectionError,
    TimeoutError,
)


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, docker.errors.APIError):
        return error.is_server_error()
    return isinstance(error, requests.ConnectionError | requests.Timeout)


# Only for calls that can be repeated without harm. A build or a step is never retried.
retry_transient = retry(
    retry=retry_if_exception(_is_transient),
    stop=stop_after_attempt(3),
    wait=wait_exponential(multiplier=0.25),
    sleep=cancellation.sleep,
    reraise=True,
)


@contextmanager
def engine_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except ENGINE_ERRORS as error:
        detail = error.explanation if isinstance(error, docker.errors.APIError) else "it stopped answering"
        raise InfrastructureError(
            f"the container engine failed to {doing}: {detail}",
            "Run `orchestrator doctor`, then try again. Finished steps are kept.",
        ) from error


class _Client(docker.APIClient):
    def _set_auth_headers(self, headers: dict[str, str]) -> None:
        """The SDK would read every registry's credentials for a build, and send them along. Ours pull nothing."""

    def _raise_for_status(self, response: requests.Response) -> None:
        """Podman's refusal of a push has no `message`, and the SDK fails on that."""
        try:
            super()._raise_for_status(response)  # type: ignore[misc]
        except KeyError:
            explanation = response.json().get("error", response.text)
            raise docker.errors.APIError(explanation, response, explanation) from None


@dataclass(frozen=True)
class EngineAddress:
    url: str
    origin: str
    tls: TLSConfig | None = None

    def client(self, timeout: int) -> docker.APIClient:
        return _Client(self.url, version="auto", timeout=timeout, tls=self.tls or False)

    def answers(self) -> bool:
        try:
            with self.client(timeout=10) as client:
                return bool(client.ping())
        except ENGINE_ERRORS:
            return False


def candidates() -> Iterator[EngineAddress]:
    """In the order in which the `docker` command would look, then Podman's and the desktop VMs' sockets."""
    if url := os.environ.get("DOCKER_HOST"):
        yield EngineAddress(url, "DOCKER_HOST", _tls())
    if context := _active_context():
        yield context
    runtime = Path(os.environ.get("XDG_RUNTIME_DIR", f"/run/user/{os.getuid()}"))
    for socket in (
        Path("/var/run/docker.sock"),
        runtime / "docker.sock",
        Path.home() / ".docker/run/docker.sock",
        Path.home() / ".colima/default/docker.sock",
        runtime / "podman/podman.sock",
        Path("/run/podman/podman.sock"),
    ):
        if os.access(socket, os.F_OK):
            yield EngineAddress(f"unix://{socket}", "a usual socket")


def _tls() -> TLSConfig | None:
    try:
        tls: TLSConfig | None = kwargs_from_env().get("tls")
    except docker.errors.TLSParameterError:
        return None
    return tls


def _active_context() -> EngineAddress | None:
    """The SDK ignores contexts, so it alone would miss the engine that `docker` talks to."""
    folder = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")
    try:
        name = os.environ.get("DOCKER_CONTEXT") or json.loads((folder / "config.json").read_bytes())["currentContext"]
        meta = json.loads((folder / "contexts/meta" / digests.of_bytes(name.encode()) / "meta.json").read_bytes())
        return EngineAddress(meta["Endpoints"]["docker"]["Host"], f"Docker context '{name}'")
    except (OSError, ValueError, KeyError, TypeError):
        return None
