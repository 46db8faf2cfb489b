"""Copies exports, runners and packages into the output folder, each with its provenance."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Mapping
from pathlib import Path

from orchestrator import files
from orchestrator.errors import OrchestratorError
from orchestrator.evaluate.evaluator import Evaluator
from orchestrator.graph.node import FinishedStep
from orchestrator.graph.scheduler import Once
from orchestrator.imaging.recipes import Recipe
from orchestrator.manifest.assets import TOKENIZER
from orchestrator.report import margins
from orchestrator.results import Package, Runner
from orchestrator.steps import firmware, products, provenance, runner, weights
from orchestrator.steps.export import Exported, ExportNode, PteNode
from orchestrator.steps.firmware import FirmwareNode
from orchestrator.steps.runner import BuiltRunner, RunnerNode
from orchestrator.steps.source import LibrariesNode
from orchestrator.steps.toolchains import PackageNode
from orchestrator.store.blobs import Blob

_OF_A_RUNNER = "root/runner/"
_OF_AN_EXPORT = (".pte", ".etrecord", margins.SUFFIX, ".ptd", ".bpte")


class Artifacts:
    """Each is evaluated and copied once. What an earlier run left in the place of one that fails is removed.

    With `makes_images`, each finished runner is also put into an image that is labelled with its commit.
    """

    def __init__(self, evaluator: Evaluator, makes_images: bool = True) -> None:
        self.evaluator = evaluator
        self._makes_images = makes_images
        self._folder = evaluator.folder
        self._blobs = evaluator.inputs.blobs
        self._exports: Once[Exported] = Once()
        self._runners: Once[Runner] = Once()

    def export(self, node: PteNode) -> Awaitable[Exported]:
        return self._exports(node, lambda: self._export(node))

    def runner(self, node: RunnerNode) -> Awaitable[Runner]:
        return self._runners(node, lambda: self._runner(node, None, whole=False))

    def whole_runner(self, node: RunnerNode, libraries: LibrariesNode | None) -> Awaitable[Runner]:
        """With its install tree. Afterwards the engine has its image."""
        return self._runners(node, lambda: self._runner(node, libraries, whole=True))

    async def package(self, node: PackageNode) -> Package:
        step = await self.evaluator.result(node)
        folder = self._folder / node.path
        outputs = step.record.outputs
        await asyncio.to_thread(self._copy_tree, outputs, "package/", folder)
        names = sorted({name.split("/")[1] for name in outputs if name.startswith("package/")})
        return Package(
            kind=node.kind,
            commit=step.job.commit,
            paths=tuple(str(folder / name) for name in names),
            sealed=step.job.builder is None,
            toolchain=products.result(step.record, self._blobs)["toolchain"],
        )

    def tokenizer_path(self, node: PteNode) -> Path:
        return (self._folder / node.path).with_suffix(f".{TOKENIZER}")

    async def _export(self, node: PteNode) -> Exported:
        path = self._folder / node.path
        catalogue = self.evaluator.inputs.catalogue
        try:
            exported = await self.evaluator.result(node)
        except OrchestratorError:
            if isinstance(node, ExportNode):
                for old in (_statement(path), *map(path.with_suffix, _OF_AN_EXPORT)):
                    files.remove(old)
            raise
        made = {".pte": exported.pte, ".ptd": exported.weights, ".bpte": exported.bundle}
        if step := self.evaluator.finished.get(node):
            self.evaluator.inputs.store.add_origin(exported.pte.sha256, step.job.commit)
            self._attest(path, {path.with_suffix(suffix).name: blob for suffix, blob in made.items() if blob}, step)
        else:
            given = [blob.sha256 for blob in made.values() if blob]
            await asyncio.to_thread(catalogue.input_files.provide, given, node.label)
        for suffix, blob in (made | {".etrecord": exported.etrecord, margins.SUFFIX: exported.sources}).items():
            if blob:
                await asyncio.to_thread(self._blobs.copy, blob.sha256, path.with_suffix(suffix))
            elif step:
                files.remove(path.with_suffix(suffix))
        if tokenizer := weights.tokenizer(node.model.assets, catalogue):
            await asyncio.to_thread(catalogue.input_files.provide, [tokenizer], node.label)
            await asyncio.to_thread(self._blobs.copy, tokenizer, self.tokenizer_path(node))
        else:
            files.remove(self.tokenizer_path(node))
        return exported

    async def _runner(self, node: RunnerNode, libraries: LibrariesNode | None, whole: bool) -> Runner:
        path = self._folder / node.path
        try:
            await asyncio.gather(*map(self.export, node.exports), return_exceptions=True)
            built = await self.evaluator.result(node)
        except OrchestratorError:
            for old in (path, _statement(path), *path.parent.glob("firmware.*")):
                files.remove(old)
            raise
        step = self.evaluator.finished[node]
        installed = (await self.evaluator.result(libraries) if libraries else built).installed if whole else {}
        image = await self._image(node, built, is_needed=whole or not step.cached)
        program = built.files.get(firmware.ELF if isinstance(node, FirmwareNode) else runner.PROGRAM)
        await asyncio.to_thread(self._copy_runner, node, built, installed)
        own = {
            name.removeprefix(_OF_A_RUNNER): blob for name, blob in built.files.items() if name.startswith(_OF_A_RUNNER)
        }
        if program:
            self._attest(path, own, step)
        return Runner(
            preset=node.preset,
            commit=built.commit,
            sha256=program.sha256 if program else "",
            size=program.size if program else 0,
            image=image.tag if image else built.image or "",
            path=str(path) if program else "",
            route=node.build.route,
            sealed=step.job.builder is None,
            stripped_size=built.stripped_size,
            libraries_size=sum(blob.size for name, blob in own.items() if name.startswith("lib/")),
            saved_size=built.saved_size,
            toolchain=dict(node.build.toolchain if isinstance(node, FirmwareNode) else built.toolchain),
            footprint=built.footprint,
            install=str(path.with_name("install")) if installed else None,
        )

    async def _image(self, node: RunnerNode, built: BuiltRunner, is_needed: bool) -> Recipe | None:
        """One that was built before is not built again unless it `is_needed`, so a cached run starts no engine."""
        executor = self.evaluator.executor
        if not (self._makes_images and (image := runner.image(built, node.preset, node.build.platform))):
            return None
        if is_needed or not await executor.recall(image):
            await executor.image(image)
            await executor.recall(image)  # A worker may have built it.
        self.evaluator.attest(image)
        return image

    def _copy_runner(self, node: RunnerNode, built: BuiltRunner, installed: Mapping[str, Blob]) -> None:
        path = self._folder / node.path
        if isinstance(node, FirmwareNode):
            self._copy_tree(built.files, _OF_A_RUNNER, path.parent)
        elif program := built.files.get(runner.PROGRAM):
            self._copy_tree(built.files, f"{_OF_A_RUNNER}lib/", path.with_name("lib"))
            self._blobs.copy(program.sha256, path, executable=True)
        if node.build.route == "source":
            self._blobs.copy(self.evaluator.finished[node].record.outputs["log"].sha256, path.with_name("build.log"))
        if installed:
            self._copy_tree(installed, "install/", path.with_name("install"))

    def _copy_tree(self, outputs: Mapping[str, Blob], prefix: str, folder: Path) -> None:
        """Afterwards `folder` holds the outputs under `prefix`, and nothing of an earlier build's."""
        wanted = {folder / name.removeprefix(prefix): blob for name, blob in outputs.items() if name.startswith(prefix)}
        for path in list(folder.rglob("*")):
            if not path.is_dir() and path not in wanted:
                files.remove(path)
        for path, blob in wanted.items():
            self._blobs.copy(blob.sha256, path, executable=path.parent.name == "bin" or ".so" in path.name)

    def _attest(self, path: Path, subjects: Mapping[str, Blob], step: FinishedStep) -> None:
        images = self.evaluator.executor.image_records
        files.write_text(_statement(path), provenance.of_step(subjects, step.job, step.record, images))


def _statement(path: Path) -> Path:
    return path.with_name(path.name + provenance.SUFFIX)
