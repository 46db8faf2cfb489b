"""Weights and models on the Hugging Face hub.

The hub's own client finds the user's token and sends it. Nothing here reads it, or repeats what an error says,
which may quote a request.
"""

from __future__ import annotations

import functools
import logging
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import tqdm

from orchestrator import cancellation
from orchestrator.errors import InfrastructureError, InputError, OrchestratorError
from orchestrator.imaging.recipes import Package
from orchestrator.manifest import assets, hub_tasks
from orchestrator.manifest.assets import Hub
from orchestrator.pins.requirements import PATH, Requirement
from orchestrator.pins.transport import FetchError, Missing, Transport
from orchestrator.store.blobs import chunks_of
from orchestrator.store.local import Store

T = TypeVar("T")

_ACCESS = "If it is private or gated, set HF_TOKEN or run `hf auth login`, for an account that has access."
_NETWORK = "Check the network, HF_ENDPOINT and HF_TOKEN."


class _Silent(tqdm):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"disable": True})  # type: ignore[no-untyped-call]


class _Denied(FetchError):
    """The hub has the file, but not for this user."""


class _Downloads(Transport):
    """Its addresses are `REPOSITORY@COMMIT/FILE`."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def consume(self, url: str, consumer: Callable[[Iterator[bytes]], T]) -> T:
        repository, _, rest = url.partition("@")
        commit, _, file = rest.partition("/")
        with self._store.scratch() as folder:
            download = functools.partial(
                huggingface_hub.hf_hub_download, repository, file, revision=commit, local_dir=folder, tqdm_class=_Silent
            )
            try:
                cancellation.abandonable(download)
            except (errors.RevisionNotFoundError, errors.RemoteEntryNotFoundError):
                raise Missing(url, "the hub has no such file") from None
            except Exception as error:
                if getattr(error, "errno", None):  # Such as a full disk.
                    raise
                kind = _Denied if _status(error) in (401, 403) else FetchError
                raise kind(url, _why(error)) from None
            return consumer(chunks_of(folder / file))


class HubClient:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.transport = _Downloads(store)
        # Its warnings quote errors, too.
        logging.getLogger("huggingface_hub").setLevel(logging.CRITICAL)

    def urls(self, package: Package) -> Iterator[str]:
        yield f"{package.name}@{package.version}/{package.file}"

    def resolve(self, requirement: Requirement) -> list[Package]:
        hub = requirement.hub
        assert hub
        try:
            info = cancellation.abandonable(
                lambda: huggingface_hub.model_info(hub.repository, revision=hub.revision, files_metadata=True)
            )
        except Exception as error:
            raise _unresolved(hub, error) from None
        if not info.sha or not re.fullmatch(r"[0-9a-f]{40}", info.sha):
            raise InfrastructureError(f"the hub names no commit for {hub.repository}", _NETWORK)
        # The hub knows the SHA-256 only of its large files.
        known = {sibling.rfilename: sibling.lfs for sibling in info.siblings or ()}
        packages = []
        for name in _files(hub, list(known)):
            if large := known[name]:
                packages.append(Package("hub", hub.repository, info.sha, name, large.sha256, large.size))
            else:
                packages.append(self._hashed(hub, info.sha, name))
        return packages

    def _hashed(self, hub: Hub, commit: str, name: str) -> Package:
        try:
            blob = self.transport.consume(f"{hub.repository}@{commit}/{name}", self._store.blobs.add)
        except _Denied:  # A gated repository lists its files to anyone.
            remedy = "Accept its terms on the hub, then set HF_TOKEN or run `hf auth login`."
            raise InputError(f"{hub.repository} is gated: the hub denies access to its files", remedy, hub.at) from None
        except FetchError as error:
            raise InfrastructureError(f"could not download {error}", _NETWORK) from None
        return Package("hub", hub.repository, commit, name, blob.sha256, blob.size)


def _files(hub: Hub, offered: list[str]) -> list[str]:
    """A repository often holds its weights several times over, in other formats."""
    if hub.task:
        return hub_tasks.files_of(hub, [name for name in offered if re.fullmatch(PATH, name)])
    if hub.files:
        names = assets.chosen(offered, hub.files, hub.repository, hub.at)
    else:
        names = sorted(name for name in offered if re.fullmatch(r"[^./][^/]*\.(safetensors|json)", name))
        if not any(name.endswith(".safetensors") for name in names):
            remedy = f"Name its weights in `files`. {assets.holds(offered)}"
            raise InputError(f"{hub.repository} has no .safetensors file", remedy, hub.at)
    if odd := [name for name in names if not re.fullmatch(PATH, name)]:
        raise InputError(f"a lock cannot hold the file name {odd[0]!r}", "Leave it out with `files`.", hub.at)
    return names


def _unresolved(hub: Hub, error: Exception) -> OrchestratorError:
    if isinstance(error, errors.RevisionNotFoundError):
        return InputError(f"{hub.repository} has no revision '{hub.revision}'", "Name a branch, tag or commit.", hub.at)
    if _status(error) in (401, 403, 404):
        message = f"the hub has no model {hub.repository}, or denies access to it (HTTP {_status(error)})"
        return InputError(message, f"Check its name. {_ACCESS}", hub.at)
    return InfrastructureError(f"could not ask the hub about {hub.repository}: {_why(error)}", _NETWORK)


def _status(error: BaseException) -> int | None:
    answered = (cause for cause in (error, error.__cause__) if isinstance(cause, errors.HfHubHTTPError))
    return next((cause.response.status_code for cause in answered), None)


def _why(error: Exception) -> str:
    if (status := _status(error)) in (401, 403):
        return f"the hub denies access (HTTP {status}). {_ACCESS}".rstrip(".")
    if isinstance(error.__cause__ or error, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set"
    return f"HTTP {status}" if status else f"no usable answer ({type(error.__cause__ or error).__name__})"
