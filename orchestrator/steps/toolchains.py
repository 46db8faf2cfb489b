"""Where a tree is compiled: in an image, or natively on a machine that no image can stand for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.graph.step import WATCHERS, Builder, Job, Step, watched
from orchestrator.imaging.recipes import Recipe
from orchestrator.pins import wants
from orchestrator.pins.compilers import Compiler
from orchestrator.pins.upstream import upstream
from orchestrator.pins.wants import Want
from orchestrator.sources.parts import TREE, Parts
from orchestrator.steps.catalogue import Catalogue

_TIMEOUT = 6 * 3600


@dataclass(frozen=True, eq=False)
class Toolchain:
    """`want` is an image, or with a `builder` the wheels of that machine's Python environment.

    A build for Linux has a `compiler`, unless its preset brings its own.
    """

    want: Want
    ndk: Want | None = None
    builder: Builder | None = None
    compiler: Compiler | None = None

    def wants(self, parts: Parts) -> list[Want]:
        needed = [*wants.with_stages(self.want), *filter(None, [self.ndk]), *map(wants.download, parts.downloads)]
        if self.compiler and not self.compiler.is_in_every_image:
            needed.append(self.compiler.want(self.want.architecture))
        return needed

    def _image(self, catalogue: Catalogue) -> Recipe:
        if self.ndk:
            return catalogue.with_ndk(self.want, self.ndk)
        if self.compiler and not self.compiler.is_in_every_image:
            return catalogue.with_compiler(self.want, self.compiler)
        return catalogue.recipe(self.want)

    def job(
        self,
        catalogue: Catalogue,
        kind: str,
        label: str,
        parts: Parts,
        guests: Sequence[str],
        request: Mapping[str, Any],
        inputs: Mapping[str, str] = {},
    ) -> Job:
        inputs = {**inputs, **catalogue.supplies.guests(*guests, "compiling.py")}
        for download in parts.downloads:
            inputs[f"downloads/{download.name}"] = catalogue.packages(wants.download(download))[0].sha256
        command: tuple[str, ...]
        if self.builder:
            wheels = [each for each in catalogue.packages(self.want) if each.name != "uv"]
            inputs |= {f"wheels/{each.filename}": each.sha256 for each in wheels} | catalogue.supplies.guests(
                "native.py"
            )
            request = {**request, "builder": dict(self.builder.identity)}
            image, command = "", ("native.py", guests[0])
        else:
            image = self._image(catalogue).tag
            command = ("python3", f"/in/guest/{guests[0]}")
            if kind in WATCHERS:  # Not a package, whose build starts by copying the whole tree.
                inputs |= catalogue.supplies.guests(*WATCHERS[kind])
                command = watched(kind, parts.sources, command)
        written = [
            f"{TREE}/{path}" for path in upstream().written if f"{TREE}/{path}".rpartition("/")[0] in parts.sources
        ]
        step = Step(
            kind=kind,
            image=image,
            command=command,
            request=request,
            inputs=inputs,
            sources=parts.sources,
            writable=("/build", *written),
        )
        return Job(
            step=step, label=label, commit=parts.sources[TREE], timeout=_TIMEOUT, compiles=True, builder=self.builder
        )
