"""The runner step: a release's C++ SDK to an `executor_runner`, and that as an image."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator.graph.step import Job, Step
from orchestrator.imaging import recipes
from orchestrator.imaging.contents import MACHINES, Architecture
from orchestrator.imaging.recipes import Recipe
from orchestrator.pins import wants
from orchestrator.pins.wants import Want
from orchestrator.steps import products
from orchestrator.steps.catalogue import Catalogue, wants_of
from orchestrator.steps.sdk import FEATURES, SdkBuild
from orchestrator.store.blobs import Blob, Blobs
from orchestrator.store.records import Record

PROGRAM = "root/runner/executor_runner"
_TIMEOUT = 1800


@dataclass(frozen=True)
class Built:
    """`files` is a root file system under `root/`, with the runner and every library that it loads."""

    commit: str
    files: Mapping[str, Blob]
    backends: frozenset[str]
    operators: frozenset[str]


def _sdks(version: str, build: SdkBuild, host: Architecture) -> list[Want]:
    """The host's own, too: it is the one that can be asked what it registers."""
    return [wants.sdk(version, architecture) for architecture in dict.fromkeys((host, build.architecture))]


def needs(version: str, build: SdkBuild, host: Architecture) -> list[Want]:
    return [*wants_of("toolchain", host), *_sdks(version, build, host)]


def job(version: str, build: SdkBuild, catalogue: Catalogue, label: str) -> Job:
    image, inputs = (
        catalogue.image("toolchain"),
        catalogue.supplies.guests("build_runner.py", "runner.cpp", "registry.cpp"),
    )
    for want in _sdks(version, build, catalogue.host):
        inputs[f"sdk-{MACHINES[want.architecture]}.whl"] = catalogue.packages(want)[0].sha256
    step = Step(
        kind="runner",
        image=image.tag,
        command=("python3", "/in/guest/build_runner.py"),
        request={
            "machine": build.machine,
            "libraries": list(build.libraries),
            "hidden_hwcap2": sum(FEATURES[name] for name in build.features_off),
        },
        inputs=inputs,
    )
    return Job(step=step, label=label, commit=catalogue.commit(f"v{version}"), timeout=_TIMEOUT)


def built(record: Record, blobs: Blobs, commit: str) -> Built:
    result = products.result(record, blobs)
    files = {name: blob for name, blob in record.outputs.items() if name.startswith("root/")}
    return Built(commit, files, frozenset(result["backends"]), frozenset(result["operators"]))


def image(runner: Built, preset: str, build: SdkBuild) -> Recipe:
    """The finished runner, copied into an image."""
    return Recipe(
        name=f"runner-{preset}",
        architecture=build.architecture,
        dockerfile=recipes.render("runner", commit=runner.commit, preset=preset, toolchain=None),
        packages=(),
        files={name: blob.sha256 for name, blob in runner.files.items()},
        parents=(),
        commit=runner.commit,
    )


def self_building_image(job: Job, preset: str, catalogue: Catalogue) -> Recipe:
    """The same image for a plain `docker build`, which has no step before it to do the compiling."""
    toolchain = catalogue.by_tag(job.step.image)
    inputs = {**job.step.inputs, "request.json": catalogue.supplies.json(job.step.request)}
    return Recipe(
        name=f"runner-{preset}",
        architecture=toolchain.architecture,
        dockerfile=recipes.render(
            "runner", commit=job.commit, preset=preset, toolchain=toolchain, command=job.step.command
        ),
        packages=(),
        files={f"in/{name}": sha256 for name, sha256 in inputs.items()},
        parents=(toolchain,),
        commit=job.commit,
    )
