"""`build`: runners and packages, with no model run."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from orchestrator.analysis import metrics
from orchestrator.errors import Failure, InputError, suggest
from orchestrator.evaluate.artifacts import Artifacts
from orchestrator.evaluate.evaluator import Evaluator
from orchestrator.evaluate.output_folders import output_folder
from orchestrator.evaluate.presence import present
from orchestrator.evaluate.project import open_project
from orchestrator.executors import limits
from orchestrator.graph.node import Node
from orchestrator.graph.step import StepFailure
from orchestrator.places import PathLike
from orchestrator.plan.graph import Plan
from orchestrator.plan.selection import select
from orchestrator.results import Builds, Package, Runner
from orchestrator.steps.toolchains import PACKAGE_KINDS, PackageNode
from orchestrator.store import address
from orchestrator.targets.target import Setup

T = TypeVar("T")


def build(
    manifest: PathLike,
    *,
    out: PathLike | None = None,
    only: Sequence[str] = (),
    revisions: Sequence[str] = (),
    jobs: int | None = None,
    locked: bool = False,
    offline: bool = False,
    cache: PathLike | None = None,
    cache_read_only: bool = False,
    presets: Sequence[PathLike] = (),
    packages: Sequence[str] = (),
) -> Builds:
    """Builds each runner and its image, and for each revision the `packages`. A build that fails is raised."""
    kinds = list(dict.fromkeys([packages] if isinstance(packages, str) else packages))
    if unknown := [kind for kind in kinds if kind not in PACKAGE_KINDS]:
        raise InputError(f"unknown package '{unknown[0]}'", suggest(unknown[0], PACKAGE_KINDS))
    selection = present(select(manifest, only, revisions, presets), "build")
    slots = limits.jobs(jobs)
    with open_project(selection, locked, offline, address.parse(cache, cache_read_only, offline)) as project:
        folder = output_folder(out, selection, "build")
        project.skip_unready(lambda plan, setup: filter(None, [plan.runner(setup)]))
        setups = [setup for setup in project.selection.setups.values() if setup.experiment.preset]

        def roots(plan: Plan) -> list[Node[Any]]:
            return [*_packages(plan, setups, kinds), *filter(None, map(plan.runner, setups))]

        async def build_all(evaluator: Evaluator) -> tuple[list[Runner], list[Package]]:
            plan = project.plan
            artifacts = Artifacts(evaluator)
            runners = asyncio.gather(*(_runner(plan, setup, artifacts) for setup in setups))
            made = asyncio.gather(*(_package(node, artifacts) for node in _packages(plan, setups, kinds)))
            return await asyncio.gather(runners, made)

        runners, made = project.evaluate(build_all, folder, slots, roots)
    return Builds(runners=tuple(dict.fromkeys(runners)), steps=project.steps, packages=tuple(made))


def _packages(plan: Plan, setups: Sequence[Setup], kinds: Sequence[str]) -> list[PackageNode]:
    """An experiment that names a Mac is preferred for its revision, since xcframeworks need one."""
    by_revision = {setup.cell.revision: setup for setup in sorted(setups, key=lambda setup: setup.target.names_builder)}
    return [plan.package(setup, kind) for setup in by_revision.values() for kind in kinds]


async def _runner(plan: Plan, setup: Setup, artifacts: Artifacts) -> Runner:
    node = plan.runner(setup)
    assert node
    built = await _with_log(
        artifacts.whole_runner(node, plan.libraries(node)), node.path.with_name("build.log"), artifacts
    )
    if reason := metrics.runner_over_budget(built, setup.budgets):
        raise Failure(f"{setup.cell.revision}/{setup.cell.experiment}: {reason}", metrics.BUDGET_REMEDY)
    return built


async def _package(node: PackageNode, artifacts: Artifacts) -> Package:
    return await _with_log(artifacts.package(node), node.path.with_suffix(".log"), artifacts)


async def _with_log(step: Awaitable[T], log: Path, artifacts: Artifacts) -> T:
    try:
        return await step
    except StepFailure as failure:
        raise failure.with_log_at(artifacts.evaluator.folder / log, artifacts.evaluator.inputs.blobs) from None
