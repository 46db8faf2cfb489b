"""Reads URLs, and retries only what a retry can fix."""

from __future__ import annotations

import functools
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit
from urllib.request import url2pathname

import requests
import requests.adapters
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from orchestrator import cancellation, urls
from orchestrator.store.blobs import chunks_of

T = TypeVar("T")
_ARCHIVE = re.compile(r"\.(tgz|gz|xz|bz2|zst|zip|aar|whl|deb|conda)$")
_WEB_PAGE = re.compile(rb"\s*<(!doctype html|html)", re.IGNORECASE)
_REUSE_SECONDS = 30  # A proxy or a NAT may forget an idle connection without a word.


class FetchError(Exception):
    """This address did not give the file."""

    def __init__(self, url: str, why: str) -> None:
        super().__init__(urls.without_secrets(f"{url}: {why}"))


class Missing(FetchError):
    """It answered that it has no such file."""


class Flaky(FetchError):
    """It may do better in a moment."""


@dataclass(frozen=True)
class Transport:
    """A client's own certificate bundle and proxy. Where unset, the environment's apply."""

    certificates: str | None = None
    proxy: str | None = None

    def read(self, url: str) -> bytes:
        return self.consume(url, b"".join)

    def consume(self, url: str, consumer: Callable[[Iterator[bytes]], T]) -> T:
        """Hands the content to `consumer`, from its start on each attempt."""
        retrying = Retrying(
            retry=retry_if_exception_type(Flaky),
            stop=stop_after_attempt(4),
            wait=wait_exponential(multiplier=0.25),
            sleep=cancellation.sleep,
            reraise=True,
        )
        return retrying(lambda: consumer(self._chunks(url)))

    def _chunks(self, url: str) -> Iterator[bytes]:
        cancellation.check()
        for chunk in _file_chunks(url) if url.startswith("file:") else self._http_chunks(url):
            cancellation.check()
            yield chunk

    def _http_chunks(self, url: str) -> Iterator[bytes]:
        proxies = {"http": self.proxy, "https": self.proxy} if self.proxy else None
        session = requests.Session()
        session.adapters.update(dict.fromkeys(session.adapters, _connections(time.monotonic() // _REUSE_SECONDS)))
        try:
            with cancellation.abandonable(
                lambda: session.get(url, stream=True, timeout=(15, 180), verify=self.certificates, proxies=proxies)
            ) as reply:
                if not reply.ok:
                    raise _refusal(reply.status_code)(url, f"HTTP {reply.status_code}")
                with cancellation.stopped_by(reply.raw.shutdown):
                    yield from _unless_a_web_page(url, reply.iter_content(1 << 18))
        except requests.exceptions.SSLError as error:
            raise FetchError(url, "its certificate is not trusted; set REQUESTS_CA_BUNDLE") from error
        except requests.exceptions.ChunkedEncodingError as error:
            raise Flaky(url, "the download was cut short") from error
        except (requests.ConnectionError, requests.Timeout) as error:
            raise Flaky(url, "no answer") from error
        except requests.RequestException as error:
            raise FetchError(url, str(error)) from error


@functools.lru_cache(maxsize=1)
def _connections(_period: float) -> requests.adapters.HTTPAdapter:
    """An image has a hundred small files, and each new connection costs a name look-up and a handshake."""
    return requests.adapters.HTTPAdapter(pool_maxsize=32)


def local_path(url: str) -> Path:
    return Path(url2pathname(urlsplit(url).path))


def _file_chunks(url: str) -> Iterator[bytes]:
    if not local_path(url).is_file():
        raise Missing(url, "no such file")
    return chunks_of(local_path(url))


def _unless_a_web_page(url: str, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """A site's check for robots, or a network's sign-in page, answers for an archive as if all were well."""
    first = next(chunks, b"")
    if _ARCHIVE.search(urlsplit(url).path) and _WEB_PAGE.match(first):
        raise FetchError(url, "it gave a web page in place of the file, so it may serve only browsers")
    yield first
    yield from chunks


def _refusal(status: int) -> type[FetchError]:
    if status in (404, 410):
        return Missing
    return Flaky if status in (408, 429) or status >= 500 else FetchError
