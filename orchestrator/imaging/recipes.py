"""A recipe is a Dockerfile and the files of its build context. It alone makes an image's key.

The settings of the finished image are read from the Dockerfile, since engines each add settings of their own.
"""

from __future__ import annotations

import functools
import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jinja2

from orchestrator import digests, places
from orchestrator.formats import templates

Registry = Literal["debian", "python", "conda", "vendor", "hub"]

_FOLDERS: dict[Registry, str] = {"debian": "debs", "python": "wheels", "conda": "conda", "vendor": "vendor"}
_PACKING = 1  # Raise it with any change to repack.py that gives the same files another id.
_UNDER_LICENCE = re.compile(r"ndk|fvp|mlia-(neural-technology|converters-.*)")


PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SETTINGS = ("CMD", "ENTRYPOINT", "ENV", "LABEL")
_FLATTENING = re.compile(r"^FROM scratch\nCOPY --from=install / /\n", re.MULTILINE)
_STAGE = re.compile(r"^FROM (\S+)(?: AS (\S+))?\n", re.MULTILINE)

TAG_LABEL = "orchestrator.tag"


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
    def place(self) -> str:
        """Where it lies in a build context."""
        return f"{'sources' if self.is_debian_source else _FOLDERS[self.registry]}/{self.filename}"

    @property
    def stays_on_its_mirror(self) -> bool:
        """Debian deletes what it has superseded, PyTorch its nightlies, and a vendor anything."""
        return self.registry in ("python", "conda") and ".dev" not in self.version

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
        locked = {package.place: package.sha256 for package in self.packages}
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


class Stage(NamedTuple):
    """`start` is what follows its FROM. An instruction is its first word and the rest."""

    start: str
    name: str | None
    instructions: list[tuple[str, str]]


def render(template: str, **values: object) -> str:
    return _templates().get_template(f"{template}.Dockerfile.j2").render(values)


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(places.shipped("dockerfiles")),
        bytecode_cache=templates.bytecode_cache(),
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


def dockerfile_to_build(recipe: Recipe) -> str:
    """Without what repacking does anyway: it leaves the downloads out, and writes the settings itself."""
    return re.sub(r"(?m)^(CMD|LABEL) .*\n", "", _FLATTENING.sub("", recipe.dockerfile))


def lower(recipe: Recipe) -> Recipe | None:
    """The image that this one adds a layer to. Its other parents only help to build it."""
    start, _ = _last_stage(recipe)
    return next((ancestor for ancestor in recipe.lineage() if ancestor.tag == start), None)


def stack(recipe: Recipe) -> list[Recipe]:
    """One for each of its layers, from the bottom."""
    return [*(stack(below) if (below := lower(recipe)) else ()), recipe]


def only_copies(recipe: Recipe) -> bool:
    """Whether it is just its context's `root` folder, which takes no engine to assemble."""
    start, instructions = _last_stage(recipe)
    return start == "scratch" and [instruction for instruction in instructions if instruction[0] not in _SETTINGS] == [
        ("COPY", "root /")
    ]


def settings(recipe: Recipe) -> dict[str, Any]:
    """As an image's configuration has them."""
    found: dict[str, Any] = settings(below) if (below := lower(recipe)) else {"Env": [PATH], "Labels": {}}
    for word, rest in _last_stage(recipe)[1]:
        name, _, value = rest.partition("=")
        if word == "LABEL":
            found["Labels"][name] = re.sub(r"\\(.)", r"\1", value[1:-1]) if value.startswith('"') else value
        elif word == "ENV":
            found["Env"] = [*(setting for setting in found["Env"] if not setting.startswith(f"{name}=")), rest]
        elif word in _SETTINGS:
            found[word.capitalize()] = json.loads(rest)
    found["Labels"][TAG_LABEL] = recipe.tag
    return found


def may_be_passed_on(recipe: Recipe) -> bool:
    return bool(settings(recipe)["Labels"].get("orchestrator.redistributable") != "no")


def stages(recipe: Recipe) -> list[Stage]:
    """Without one that only flattens the stage before it."""
    _, *parts = _STAGE.split(_FLATTENING.sub("", recipe.dockerfile).replace("\\\n", ""))
    return [
        Stage(start, name, re.findall(r"(?m)^([A-Z]+) (.*)$", body))
        for start, name, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    ]


def _last_stage(recipe: Recipe) -> tuple[str, list[tuple[str, str]]]:
    """The image that it starts from, and its instructions, after those of the stages that it goes on from."""
    named: dict[str | None, tuple[str, list[tuple[str, str]]]] = {}
    for stage in stages(recipe):
        image, earlier = named.get(stage.start, (stage.start, []))
        named[stage.name] = last = image, [*earlier, *stage.instructions]
    return last
