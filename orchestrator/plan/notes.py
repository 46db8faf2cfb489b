"""Each way in which a cell is not plainly its revision, as notes for its result."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from orchestrator.manifest.models import TreeModel
from orchestrator.pins import compilers
from orchestrator.pins.releases import Release
from orchestrator.plan import hub_models
from orchestrator.plan.routes import Routes
from orchestrator.sources import pinned
from orchestrator.steps.runner import Traits
from orchestrator.steps.source import SourceBuild
from orchestrator.targets.target import Setup


def of(setup: Setup, build: Traits | None, routes: Routes, has_source: bool) -> Iterator[str]:
    """`has_source` says that the manifest names a repository."""
    if (snapshot := routes.snapshot(setup)) and (changed := snapshot.uncommitted):
        names = ", ".join(changed[:3]) + f" and {len(changed) - 3} more" * (len(changed) > 3)
        yield f"This is commit {(snapshot.head or '')[:12]} with uncommitted changes to {names}."
    yield from hub_models.notes(setup)
    yield from _of_pins(setup, build, routes)
    if isinstance(build, SourceBuild):
        yield from _of_source_build(setup, build, routes)
    elif (
        has_source
        and isinstance(setup.revision, Release)
        and not (setup.hardware or isinstance(setup.model, TreeModel))
    ):
        yield "`source` was not used: a release comes from its published wheel."


def _of_pins(setup: Setup, build: Traits | None, routes: Routes) -> Iterator[str]:
    chosen = dict(setup.pinned)
    if isinstance(build, SourceBuild):
        used = ("torch", "cmake", *(["ndk"] if build.toolchain.ndk else []))
        chosen |= {name: version for name in used if (version := getattr(setup.pins, name))}
    if setup.preset and setup.preset.firmware == "zephyr":
        chosen |= setup.pins.model_dump(include={"zephyr", "zephyr_sdk"}, exclude_none=True, by_alias=True)
    whose = "release" if isinstance(setup.revision, Release) else "revision"
    for name, version in chosen.items():
        if (own := routes.own_pin(setup, name)) not in (None, version):
            yield f"{name} is pinned to {version}, in place of the {whose}'s own {own}".rstrip() + "."


def _of_source_build(setup: Setup, build: SourceBuild, routes: Routes) -> Iterator[str]:
    for name, commit in build.parts.replaced.items():
        yield f"{name} is pinned to commit {commit[:12]}, in place of the revision's own."
    if (compiler := build.toolchain.compiler) and compiler.name != compilers.DEFAULT:
        why = "as pinned" if setup.pins.compiler else "since the lock has no other; `orchestrator lock` adds it"
        yield f"The compiler is {compiler.name} in place of {compilers.DEFAULT}, {why}."
    if build.toolchain.builder:
        yield "The runner was built natively, so its build was not sealed."
    version = build.toolchain.requirement.interpreter.version
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    with suppress(InvalidSpecifier):
        if version not in SpecifierSet(asked := pinned.pin(routes.tree(setup), "python") or ""):
            yield f"Python {version} is used in place of {asked}, which is not available."
