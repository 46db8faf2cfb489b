"""What a target is asked, and the settings of a cell that it is asked about."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from orchestrator.devices.address import DeviceAddress
from orchestrator.errors import InputError, Location
from orchestrator.graph.node import Node
from orchestrator.imaging.contents import Architecture
from orchestrator.manifest.cells import Cell
from orchestrator.manifest.extras import Extras
from orchestrator.manifest.models import Model
from orchestrator.manifest.npus import Npu
from orchestrator.manifest.own_code import OwnCode
from orchestrator.manifest.presets import Platform, Preset
from orchestrator.manifest.reader import Manifest
from orchestrator.manifest.revisions import Checkout, Ref
from orchestrator.manifest.schema import ExperimentSpec, ExportSpec, Pins
from orchestrator.pins.releases import Release
from orchestrator.results import CellResult, CostKind, Unit
from orchestrator.sources.parts import Replacement
from orchestrator.steps import run
from orchestrator.steps.export import Exported
from orchestrator.steps.firmware import Hardware
from orchestrator.steps.run import Run
from orchestrator.steps.runner import RunnerNode
from orchestrator.store.blobs import Blobs
from orchestrator.store.memos import Memos


class Target:
    """Override what differs. Most targets derive from one of `processes.py`, `firmware.py` or `tosa_tool.py`.

    A target reports facts. `evaluate/cell.py` decides the status.
    """

    kind: str
    needs: Literal["runner", "firmware", "nothing"] = "runner"
    """Firmware has the .pte linked in. A target that needs nothing takes no preset."""
    backends: tuple[str, ...] = ()
    """The only ones whose exports it takes, if it is particular."""
    chosen_by: str | None = None
    """The key of the manifest's target that says which machine is meant."""
    keys: tuple[str, ...] = ()
    """Its further keys in the manifest."""
    unit: Unit = "ms"
    cost_kind: CostKind = "measured"
    runs = 50
    warmup = 5

    has_cells = True
    """Without, only `build` takes its experiments."""
    is_timed = False
    """Its runs wait until all other work is done, and the sides of a comparison take turns."""
    runs_cases = False
    """It returns the outputs of the model's own cases, so that a metric can be computed and `min_score` decide."""
    estimates_footprint = False
    takes_wheel_runtime = False
    """Preset `python` can run on it."""
    holds_one_program = False
    """Two runners cannot take turns on it."""
    runs_macos = False
    names_builder = False
    """Its `host` is always a Mac, which can build xcframeworks."""

    def fits(self, platform: Platform, host_machine: str) -> bool:
        """Whether it can run a runner for this platform."""
        return False

    def validate(self, manifest: Manifest, name: str) -> None:
        """Raises InputError for a setting of experiment `name` that it cannot honour."""

    def check_available(self, setup: Setup, accept_eula: bool) -> None:
        """Raises Unavailable or InfrastructureError if it is not there. Its `device` is asked afterwards."""

    def device(self, setup: Setup) -> DeviceAddress | None:
        """The machine to connect to, if there is one."""
        return None

    def run_node(self, setup: Setup, model: Node[Exported], runner: RunnerNode | None) -> Node[Run] | None:
        """The cell's run, or None if nothing runs. `runner` is what the target `needs`."""
        return None

    def references(self, ran: Observations) -> Sequence[Reference]:
        """What the outputs are to be compared with, the likeliest first. Raises Failure for a run that went wrong."""
        return [Reference(ran.model)]

    def measure(self, result: CellResult, ran: Observations) -> CellResult:
        """Adds the cost, and what the reader must know of it, to a cell whose outputs are right."""
        return result

    def save_traces(self, result: CellResult, ran: Observations) -> CellResult:
        """Writes what `analyze` needs into the cell's folder, for a cell that failed too. It may add a note."""
        return result


class Unavailable(InputError):
    """The experiment is sound, but cannot run on this host. An optional one is skipped, with `reason`."""

    def __init__(self, message: str, remedy: str, at: Location | None = None, reason: str | None = None) -> None:
        super().__init__(message, remedy, at)
        self.reason = reason or self.cause


@dataclass(frozen=True, kw_only=True)
class Setup:
    """All that a cell's names stand for. `export` is None for a given .pte, and `preset` for the revision's own.

    Only firmware has `hardware`.
    """

    cell: Cell
    host: Architecture
    manifest_folder: Path
    revision: Release | Ref | Checkout
    pins: Pins
    replacements: Mapping[str, Replacement]
    model: Model
    export: ExportSpec | None
    experiment: ExperimentSpec
    target: Target
    preset: Preset | None
    settings: run.Settings
    hardware: Hardware | None = None
    extras: Extras = field(default_factory=Extras)
    own_code: OwnCode = field(default_factory=OwnCode)

    @property
    def budgets(self) -> dict[str, int]:
        """The export's and the experiment's. Where both have one, the smaller."""
        budgets = self.export.budgets.model_dump(exclude_none=True) if self.export else {}
        for key, allowed in self.experiment.budgets.model_dump(exclude_none=True).items():
            budgets[key] = min(allowed, budgets.get(key, allowed))
        return budgets

    @property
    def pinned(self) -> dict[str, str]:
        """The pins that change its export. A release's own torch is none, even if it is written out."""
        own = self.revision.own_torch if isinstance(self.revision, Release) else None
        chosen = {"torch": self.pins.torch if self.pins.torch != own else None, "torchao": self.pins.torchao}
        for name, version in self.tools.items():
            chosen[name] = (
                None if isinstance(self.revision, Release) and version == self.revision.own(name) else version
            )
        return {name: version for name, version in chosen.items() if version and self.export}

    @property
    def tools(self) -> dict[str, str | None]:
        """Those that its backends need, by their keys in `pins`, each with the user's pin."""
        backends = self.export.known_backends if self.export else []
        names = [pin for backend in backends for pin, _ in (*backend.tools, *backend.layer_tools)]
        return {name: getattr(self.pins, name.replace("-", "_")) for name in names}

    @property
    def npu(self) -> Npu | None:
        return self.export.ethos_u if self.export else self.hardware.npu if self.hardware else None

    @property
    def has_plain_runner(self) -> bool:
        """One that is the same for every model."""
        return not self.hardware and self.target.needs == "runner"


@dataclass(frozen=True, kw_only=True)
class Observations:
    """A cell's runs so far, and what they were of. The first is the one that is checked. `log` is their log's path."""

    setup: Setup
    model: Exported
    runner: RunnerNode | None
    runs: Sequence[Run]
    log: Path
    blobs: Blobs
    memos: Memos


@dataclass(frozen=True)
class Reference:
    """`model` has the outputs to expect. `gaps` say why matching them proves less than it should.

    `slack` is the error that printing adds. With `shows_values`, the result lists each output's first values.
    """

    model: Exported
    gaps: Sequence[str] = ()
    slack: float = 0
    shows_values: bool = False
