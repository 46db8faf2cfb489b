"""A recipe is a Dockerfile and the files of its context. It alone makes an image's key."""

from __future__ import annotations

import functools
import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jinja2

from orchestrator import digests, places

Registry = Literal["debian", "python", "conda", "vendor", "hub"]

_FOLDERS: dict[Registry, str] = {"debian": "debs", "python": "wheels", "conda": "conda", "vendor": "vendor"}
_PACKING = 1  # Raise it with any change to layers.py or packing.py that gives the same files another id.
_UNDER_LICENCE = re.compile(r"ndk|fvp|mlia-(neural-technology|converters-.*)")


@dataclass(frozen=True)
class Package:
    """One locked download. `file` is its path on any mirror of its registry, or its address at its vendor."""

    registry: Registry
    name: str
    version: str
    file: str
    sha256: str
    size: int = 0  # For progress only; 0 if the registry does not say.

    @property
    def filename(self) -> str:
        return self.file.partition("?")[0].rpartition("/")[2]

    @property
    def is_debian_source(self) -> bool:
        return self.registry == "debian" and not self.file.endswith(".deb")

    @property
    def folder(self) -> str:
        """Where it lies in a build context."""
        return "sources" if self.is_debian_source else _FOLDERS[self.registry]

    @property
    def may_be_passed_on(self) -> bool:
        return not _UNDER_LICENCE.fullmatch(self.name)


@dataclass(frozen=True, eq=False)
class Recipe:
    """`files` maps paths in the context to blobs. With `bootstrap`, the context also gets `rootfs.tar`."""

    name: str
    architecture: str
    dockerfile: str
    packages: tuple[Package, ...]
    files: Mapping[str, str]
    parents: tuple[Recipe, ...]
    bootstrap: bool = False
    commit: str | None = None

    @functools.cached_property
    def context(self) -> dict[str, str]:
        locked = {f"{package.folder}/{package.filename}": package.sha256 for package in self.packages}
        return locked | dict(self.files)

    @functools.cached_property
    def declared(self) -> dict[str, Any]:
        return {
            "kind": "image",
            "packing": _PACKING,
            "architecture": self.architecture,
            "dockerfile": self.dockerfile,
            "context": self.context,
        }

    @functools.cached_property
    def key(self) -> str:
        return digests.of_json(self.declared)

    @property
    def slug(self) -> str:
        return re.sub(r"[^a-z0-9]+", "-", self.name.lower())[:100].strip("-")

    @property
    def tag(self) -> str:
        """Podman rewrites any name that does not start with `localhost/`."""
        version = f"{self.commit[:12]}-{self.key[:12]}" if self.commit else self.key[:16]
        return f"localhost/orchestrator/{self.slug}:{version}"

    def lineage(self) -> list[Recipe]:
        """The recipes that must be built for this one, in order, ending with itself."""
        ancestors = [ancestor for parent in self.parents for ancestor in parent.lineage()]
        return list({ancestor.key: ancestor for ancestor in [*ancestors, self]}.values())


def render(template: str, **values: object) -> str:
    return _templates().get_template(f"{template}.Dockerfile.j2").render(values)


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(places.shipped("dockerfiles")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"quoted": _quoted, "exec_form": _exec_form, "shell": shlex.quote}
    return environment


def _quoted(text: str) -> str:
    """A Dockerfile string that stays one piece of text: no variable, and no new instruction."""
    return '"' + re.sub(r'[\\"$]', r"\\\g<0>", " ".join(text.splitlines())) + '"'


def _exec_form(arguments: Sequence[str]) -> str:
    return json.dumps(list(arguments))
