"""Preset `python`: a release wheel's own runtime, behind a script with the runner's flags."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator.graph.step import Job, Step, guest_command
from orchestrator.imaging.contents import MACHINES
from orchestrator.manifest.presets import Platform
from orchestrator.pins.catalogue import Catalogue
from orchestrator.pins.requirements import Requirement
from orchestrator.results import Route
from orchestrator.steps.exporters import Exporter
from orchestrator.steps.runner import Needs

_TIMEOUT = 600


@dataclass(frozen=True)
class PythonBuild:
    wheel: Exporter
    route: Route = "python"
    features_off: tuple[str, ...] = ()

    @property
    def platform(self) -> Platform:
        return Platform("linux", MACHINES[self.wheel.requirement.architecture])

    @property
    def settings(self) -> Mapping[str, object]:
        return {}

    @property
    def requirements(self) -> list[Requirement]:
        return self.wheel.requirements

    def job(self, catalogue: Catalogue, label: str, needs: Needs | None) -> Job:
        step = Step(
            kind="runner",
            image=self.wheel.image(catalogue).tag,
            command=guest_command("build/prove_python.py"),
            request={},
            inputs=catalogue.input_files.guests("build/prove_python.py", "build/python_runner.py"),
        )
        return Job(step=step, label=label, commit=self.wheel.commit, timeout=_TIMEOUT)
