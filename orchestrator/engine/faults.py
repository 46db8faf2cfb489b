"""What the docker SDK raises, which of it is worth a retry, and what the user is told."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import docker.errors
import requests
import urllib3.exceptions
from docker.utils.socket import SocketError
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from orchestrator import cancellation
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
