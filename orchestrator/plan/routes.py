"""The way from each cell's revision to its export and its runner: by a release's wheel, or from source."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable
from contextlib import AbstractContextManager

from packaging.version import Version

from orchestrator.devices import address
from orchestrator.errors import InputError
from orchestrator.graph.step import Builder
from orchestrator.imaging.contents import MACHINES, Architecture
from orchestrator.manifest import llm_configs
from orchestrator.manifest.models import GivenModel, TreeModel
from orchestrator.manifest.presets import Platform, Preset, switch
from orchestrator.manifest.revisions import Checkout
from orchestrator.pins import requirements
from orchestrator.pins.compilers import Compiler
from orchestrator.pins.releases import Release, upstream
from orchestrator.pins.requirements import Python, Requirement
from orchestrator.plan import firmware, validation
from orchestrator.plan.selection import Selection
from orchestrator.resolver import Resolver
from orchestrator.sources import parts, pinned
from orchestrator.sources.git import Tree
from orchestrator.sources.history import NotFetched, Snapshot, blaming
from orchestrator.steps import exporters, sdk
from orchestrator.steps.exporters import Exporter
from orchestrator.steps.firmware import FirmwareBuild
from orchestrator.steps.python import PythonBuild
from orchestrator.steps.runner import Build, Traits
from orchestrator.steps.source import SourceBuild
from orchestrator.steps.toolchains import Toolchain
from orchestrator.targets.target import Setup

_CMAKE = ">=3.29,<4"  # It serves every release.
_OWN_COMPILER = ("CMAKE_TOOLCHAIN_FILE", "CMAKE_C_COMPILER", "CMAKE_CXX_COMPILER")


class MacNotAsked(NotFetched):
    """Its tools are part of a build's key."""


class Routes:
    """Each answer is worked out once. One that needs what `history` may not reach raises NotLocked."""

    def __init__(self, selection: Selection, resolver: Resolver, ask_builder: Callable[[str | None], Builder]) -> None:
        """`ask_builder` finds the tools of a Mac, or with None those for Android on this host."""
        self._selection = selection
        self._manifest = selection.manifest
        self._host = selection.host
        self._history = resolver.history
        self._wheel_commit = resolver.wheel_commit
        self.hub_choice = resolver.hub_choice
        self._default_compiler = resolver.default_compiler
        self._ask_builder = ask_builder
        self._builds: dict[tuple[object, ...], Build | FirmwareBuild] = {}
        self._exporters: dict[tuple[object, ...], Exporter] = {}
        self._builders: dict[str | None, Builder] = {}

    def commit(self, setup: Setup) -> str:
        name, revision = setup.cell.revision, setup.revision
        with self._blaming_revision(setup):
            if isinstance(revision, Release):
                return self._history.locked(name, lambda: self._wheel_commit(revision))
            return self._history.commit(name, revision, self._selection.source)

    def snapshot(self, setup: Setup) -> Snapshot | None:
        return self._history.snapshot(setup.revision.path) if isinstance(setup.revision, Checkout) else None

    def tree(self, setup: Setup) -> Tree:
        with self._blaming_revision(setup):
            if isinstance(setup.revision, Release):
                return self._history.tree(self.commit(setup), self._selection.source, setup.cell.revision)
            return self._history.tree_of(setup.cell.revision, setup.revision, self._selection.source)

    def exporter(self, setup: Setup) -> Exporter:
        if isinstance(setup.model, TreeModel):
            self.tree(setup)
        backends = setup.export.known_backends if setup.export else []
        if (key := (setup.cell.revision, setup.cell.experiment, *backends)) not in self._exporters:
            commit = self.commit(setup)
            versions = {pin: self._tool(setup, pin) for pin in setup.tools}
            tools = dict(tool for backend in backends for tool in backend.tools)
            python = self._python(setup, exports=True)
            python = dataclasses.replace(
                python,
                tools=tuple((wheel, versions[pin]) for pin, wheel in tools.items()),
                nearest=(*python.nearest, *(wheel for pin, wheel in tools.items() if not setup.tools[pin])),
            )
            if isinstance(setup.revision, Release):
                exporter = exporters.of_release(setup.revision.version, commit, self._host, python)
            else:
                exporter = exporters.of_tree(self.tree(setup).commit, self._host, python)
            for backend in backends:
                exporter = exporter.for_backend(backend, versions)
            self._exporters[key] = exporter
        return self._exporters[key]

    def build(self, setup: Setup) -> Build | FirmwareBuild:
        own = () if setup.has_plain_runner else (setup.cell.export, setup.npu)
        if (key := (setup.cell.revision, setup.cell.experiment, *own)) not in self._builds:
            with blaming(self._manifest.at("experiments", setup.cell.experiment, "preset")):
                self._builds[key] = self._build(setup)
                require_pinned_compiler(setup, self._builds[key])
        return self._builds[key]

    def package(self, setup: Setup, kind: str) -> tuple[parts.Parts, Toolchain]:
        tree = self.tree(setup)
        with self._blaming_revision(setup):
            everything = parts.everything(tree)
        requires = [
            str(requirement)
            for requirement in pinned.requirements(tree, "build-system", "requires")
            if requirement.name not in ("cmake", "torch")
        ]
        if kind == "wheel":
            below = self._python(setup, exports=False).added_to(requirements.image("source", self._host))
            return (everything, Toolchain(Python(wheels=tuple(requires)).added_to(requirements.layer("wheel", below))))
        python = self._python(setup, exports=False, more=requires if kind == "xcframework" else [])
        everything.downloads.clear()  # Their scripts do their own downloading.
        builder = self._builder(None) if kind == "aar" else self._mac(setup, "an xcframework")
        return (everything, Toolchain(requirements.native(builder.interpreter, python), builder=builder))

    def own_pin(self, setup: Setup, name: str) -> str | None:
        """The version that the revision itself names."""
        if isinstance(setup.revision, Release) and name in ("torch", "torchao", *exporters.WHEELS):
            return {"torch": setup.revision.own_torch, "torchao": ""}.get(name, setup.revision.own(name))
        return pinned.pin(self.tree(setup), name)

    def _tool(self, setup: Setup, name: str) -> str:
        if version := setup.tools[name] or self.own_pin(setup, name):
            return str(Version(version))
        with self._blaming_revision(setup):
            raise InputError(f"{setup.cell.revision} names no {name}", f"Name one: `pins: {{{name}: VERSION}}`.")

    def _build(self, setup: Setup) -> Build | FirmwareBuild:
        if setup.hardware:
            python = functools.partial(self._python, setup, exports=False)
            return firmware.build(setup, self._manifest, self._history, self.tree(setup), python)
        return self._prebuilt(setup) or self._from_source(setup)

    def _prebuilt(self, setup: Setup) -> Build | None:
        release, preset = setup.revision, setup.preset
        if preset and preset.is_wheels:
            return PythonBuild(self.exporter(setup))
        if not (isinstance(release, Release) and release.sdk and preset) or sdk.obstacle(preset):
            return None
        if setup.pins.compiler:
            return None
        build = sdk.SdkBuild(release.version, self.commit(setup), self._host, preset, setup.own_code)
        replaced = ("xnnpack" in setup.replacements and build.settings["EXECUTORCH_BUILD_XNNPACK"]) or (
            "kleidiai" in setup.replacements and parts.uses_kleidiai(preset.variables, build.platform)
        )
        return None if replaced else build

    def _from_source(self, setup: Setup) -> Build:
        if setup.preset and setup.preset.on_mac:  # Before a tree is fetched for nothing.
            self._mac(setup, f"preset '{setup.preset.name}'")
        tree = self.tree(setup)
        preset = setup.preset or validation.preset_of(
            self._manifest, setup.cell.experiment, self._manifest.presets.over(tree.text), self._host
        )
        if preset.firmware:
            raise InputError(
                f"preset '{preset.name}' is for firmware, and cannot inherit the revision's", "Inherit ours alone."
            )
        platform = preset.platform(MACHINES[self._host])
        toolchain = self._toolchain(setup, tree, preset, platform)
        return SourceBuild(
            preset=preset,
            platform=platform,
            options=parts.options(tree, preset),
            parts=parts.needed(
                self._history, tree, preset, platform, setup.experiment.submodules or (), setup.replacements
            ),
            toolchain=toolchain,
            runs=setup.target.has_cells,
            own=setup.own_code,
            needs_ours=bool(setup.experiment.prompt)
            or any(self._needs_our_runner(name) for name in setup.experiment.models or self._manifest.spec.models),
        )

    def _needs_our_runner(self, model: str) -> bool:
        """The stock one takes no sizes, and at first took no method's name."""
        spec = self._manifest.spec.models[model]
        found = self._manifest.models[model]
        if isinstance(found, GivenModel) and found.shipment:
            return found.shipment.is_dynamic or len(found.shipment.methods) > 1
        return bool(spec.dynamic) or spec.source.endswith(llm_configs.SUFFIXES)

    def _toolchain(self, setup: Setup, tree: Tree, preset: Preset, platform: Platform) -> Toolchain:
        options = {name for name, value in parts.options(tree, preset).items() if switch(value)}
        vgf = []
        if "EXECUTORCH_BUILD_VGF" in options:  # Its library is released with the converter, under the same version.
            version = setup.pins.model_converter or self.own_pin(setup, "model-converter")
            vgf = [f"ai-ml-sdk-vgf-library{f'=={version}' if version else ''}"]
        python = self._python(setup, exports=False, more=vgf)

        def image(architecture: Architecture) -> Requirement:
            plain = python.added_to(requirements.image("source", architecture))
            return requirements.layer("shaders", plain) if "EXECUTORCH_BUILD_VULKAN" in options else plain

        if platform.is_apple:
            builder = self._mac(setup, f"preset '{preset.name}'")
            return Toolchain(requirements.native(builder.interpreter, python), builder=builder)
        if platform.system != "android":
            return Toolchain(image(self._host), compiler=_compiler(setup, preset, platform, self._default_compiler))
        if not (ndk := setup.pins.ndk or pinned.pin(tree, "ndk")):
            raise InputError(f"{setup.cell.revision} names no NDK", "Name one: `pins: {ndk: r28c}`.")
        # Google builds the Linux NDK for amd64 alone, so on arm64 its image is emulated.
        return Toolchain(image("amd64"), requirements.download(upstream().ndk(ndk)))

    def _python(self, setup: Setup, exports: bool, more: list[str] | None = None) -> Python:
        """What the user or our table says is exact. What a tree says may be a nightly that is long gone."""
        chosen = {"torch": setup.pins.torch, "torchao": setup.pins.torchao if exports else None}
        nearest, wheels = [], list(more or ())
        if isinstance(setup.revision, Release):
            chosen["torch"] = chosen["torch"] or setup.revision.own_torch
        else:
            for name in ("torch", "torchao") if exports else ("torch",):
                # Of a range, its start: the version of the commit's own day.
                if not chosen[name] and (
                    own := re.match(r"(?:>=|~=)?(\d[\w.+]*)", pinned.pin(self.tree(setup), name) or "")
                ):
                    chosen[name] = own[1].partition("+")[0]
                    nearest.append(name)
            if not chosen["torch"]:
                with self._blaming_revision(setup):
                    raise InputError(f"{setup.cell.revision} names no torch", "Name one: `pins: {torch: VERSION}`.")
            wheels += ["torchao"] if exports and not chosen["torchao"] else []
        if not exports:
            cmake = setup.pins.cmake or pinned.pin(self.tree(setup), "cmake") or _CMAKE
            wheels.append(f"cmake=={cmake}" if cmake[0].isdigit() else f"cmake{cmake}")
        return Python(chosen["torch"], chosen["torchao"], tuple(nearest), tuple(wheels))

    def _mac(self, setup: Setup, what: str) -> Builder:
        if mac := address.mac(setup.experiment.target.host):
            return self._builder(mac.name)
        if self._history.reach == "nothing":
            raise MacNotAsked("Mac")
        raise InputError(f"{what} is built on a Mac, and this host is none", address.NO_MAC)

    def _builder(self, mac: str | None) -> Builder:
        """A Mac, or with None this host for Android."""
        if mac not in self._builders:
            if mac and self._history.reach == "nothing":
                raise MacNotAsked("Mac")
            self._builders[mac] = self._ask_builder(mac)
        return self._builders[mac]

    def _blaming_revision(self, setup: Setup) -> AbstractContextManager[None]:
        return blaming(self._manifest.revision_at(setup.cell.revision))


def require_pinned_compiler(setup: Setup, build: Traits | None) -> None:
    """The manifest's pin is for the experiments that it suits. An experiment's own must suit it."""
    if (name := setup.experiment.pins.compiler) and not (isinstance(build, SourceBuild) and build.toolchain.compiler):
        raise InputError(
            f"the compiler is pinned to {name}, but this experiment builds no Linux runner",
            "Remove the pin. For Android pin `ndk`, and for Zephyr `zephyr-sdk`.",
        )


def _compiler(setup: Setup, preset: Preset, platform: Platform, default: str) -> Compiler | None:
    """None if the preset brings its own, as it must for any platform but ours."""
    own = [name for name in _OWN_COMPILER if name in preset.variables]
    if not own and platform.system == "linux" and platform.machine in MACHINES.values():
        return Compiler(setup.pins.compiler or default, platform.machine)
    if setup.pins.compiler:
        reason = f"sets {own[0]}" if own else f"builds for {platform}"
        raise InputError(
            f"the compiler is pinned to {setup.pins.compiler}, but preset '{preset.name}' {reason}",
            "Pin the compiler only in experiments that build for x86-64 or arm64 Linux, with none of their own.",
        )
    return None
