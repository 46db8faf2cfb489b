"""What the workflows return. The fields of these classes are the keys of the commands' JSON."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from orchestrator import costs
from orchestrator.costs import Cost as Cost
from orchestrator.costs import CostKind as CostKind
from orchestrator.costs import Hint as Hint
from orchestrator.costs import Module as Module
from orchestrator.costs import Operator as Operator
from orchestrator.costs import Origin as Origin
from orchestrator.costs import Unit as Unit
from orchestrator.results.exports import Arena, CheckedCase, Generation, Score, Share, Stored
from orchestrator.results.gate import Gate, Shard
from orchestrator.results.inputs import RunInputs
from orchestrator.results.movement import Movement

VERSION = 1

Status = Literal["passed", "failed", "error", "skipped"]
Verdict = Literal["better", "worse", "same", "inconclusive"]
Strength = Literal["full", "weak", "none"]
Mode = Literal["timing", "xnntrace"]
Route = Literal["sdk", "source", "python"]


@dataclass(frozen=True, kw_only=True)
class Artifact:
    path: str
    sha256: str
    size: int


@dataclass(frozen=True, kw_only=True)
class Device:
    """A phone, a board or a Mac. `identity` is what it says of itself, such as its model and its system's build."""

    kind: str
    name: str
    system: str
    machine: str
    sme2: bool
    identity: dict[str, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """A device's state just before one timed process. What it does not tell is None."""

    celsius: float | None = None
    thermal_status: int | None = None
    megahertz: float | None = None
    megahertz_limit: float | None = None
    waited_seconds: float = 0


@dataclass(frozen=True, kw_only=True)
class Footprint:
    """In bytes: of a whole firmware as it was `linked`, or of the NPU's part alone as vela `estimated` it."""

    kind: Literal["linked", "estimated"]
    flash: int
    ram: int
    dram: int = 0


@dataclass(frozen=True, kw_only=True)
class Undelegated:
    name: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Finding:
    severity: str
    message: str


@dataclass(frozen=True, kw_only=True)
class Metric:
    """`of` names a part of the model, or is None for the whole. `value` is None where MLIA has none."""

    name: str
    value: float | None
    unit: str
    of: str | None


@dataclass(frozen=True, kw_only=True)
class Advice:
    """One of MLIA's results. `topic` is `compatibility` or `performance`."""

    topic: str
    status: str
    kind: CostKind
    producer: str
    metrics: tuple[Metric, ...]
    findings: tuple[Finding, ...]


@dataclass(frozen=True, kw_only=True)
class Runner:
    """`image` is empty for a runner that no container can hold. `toolchain` names what built it, by version."""

    preset: str
    commit: str
    sha256: str
    size: int
    image: str
    path: str
    route: Route = "sdk"
    sealed: bool = True
    stripped_size: int | None = None
    libraries_size: int | None = None
    toolchain: dict[str, str] = field(default_factory=dict, hash=False)
    install: str | None = None
    saved_size: int | None = None
    footprint: Footprint | None = None


@dataclass(frozen=True, kw_only=True)
class CellName:
    id: str
    revision: str
    commit: str | None
    model: str
    export: str
    experiment: str
    threads: int


@dataclass(frozen=True, kw_only=True)
class PlannedCell(CellName):
    """`download` is in bytes, and None until locked. It leaves out `unsized_downloads`, whose size the lock lacks."""

    cached: bool
    skipped: str | None = None
    download: int | None = 0
    unsized_downloads: int = 0


@dataclass(frozen=True, kw_only=True)
class CellResult(CellName):
    """`check` is the strength of the output check, and `weaknesses` says why it is not `full`.

    `raised_tolerance` is the export's `tolerance`, where that allows more than the default would.
    """

    status: Status
    reason: str | None = None
    remedy: str | None = None
    notes: tuple[str, ...] = ()
    directory: str | None = None
    pte: Artifact | None = None
    runner: Runner | None = None
    torch: str | None = None
    max_error: float | None = None
    cost: Cost | None = None
    delegated_share: float | None = None
    sme_instructions: int | None = None
    sme2_instructions: int | None = None
    kernels: tuple[str, ...] = ()
    operators: tuple[Operator, ...] = ()
    uncommitted: tuple[str, ...] = ()
    mode: Mode = "timing"
    target: str | None = None
    device: Device | None = None
    host: str | None = None
    conditions: tuple[Conditions, ...] = ()
    peak_memory: int | None = None
    log: str | None = None
    npu: str | None = None
    footprint: Footprint | None = None
    outputs: tuple[tuple[float | None, ...], ...] = ()
    on_cpu: tuple[Undelegated, ...] = ()
    advice: tuple[Advice, ...] = ()
    weights: Artifact | None = None
    bundle: Artifact | None = None
    sqnr: float | None = None
    score: Score | None = None
    unbeaten: bool | None = None
    recommended: bool | None = None
    cases: tuple[CheckedCase, ...] = ()
    delegation: tuple[Share, ...] = ()
    arenas: tuple[Arena, ...] = ()
    stored: Stored | None = None
    generation: Generation | None = None
    check: Strength = "none"
    weaknesses: tuple[str, ...] = ()
    raised_tolerance: float | None = None
    modules: tuple[Module, ...] = ()
    hints: tuple[Hint, ...] = ()

    def with_notes(self, *notes: str) -> Self:
        return dataclasses.replace(self, notes=tuple(dict.fromkeys([*self.notes, *notes])))

    def with_breakdown(self, found: costs.Breakdown) -> Self:
        noted = self.with_notes(*found.notes)
        return dataclasses.replace(noted, operators=found.operators, modules=found.modules, hints=found.hints)


@dataclass(frozen=True, kw_only=True)
class OperatorPair:
    """The same operator on both sides, as indices into each cell's `operators`."""

    baseline: int | None
    candidate: int | None


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """`ratio` is baseline over candidate, so above 1 the candidate costs less."""

    baseline: str
    candidate: str
    ratio: float
    interval: tuple[float, float] | None
    verdict: Verdict
    differences: tuple[str, ...]
    notes: tuple[str, ...]
    operators: tuple[OperatorPair, ...]
    modules: tuple[Movement, ...] = ()


@dataclass(frozen=True, kw_only=True)
class StepResult:
    kind: str
    key: str
    label: str
    cached: bool
    seconds: float
    failed: bool = False


@dataclass(frozen=True, kw_only=True)
class Results:
    """`project_commit` is the commit of the repository that holds the manifest, or None outside one.

    `project_dirty` says that the run had changes which that commit lacks. `run` is its id in the history.
    """

    cells: tuple[CellResult, ...]
    comparisons: tuple[Comparison, ...]
    steps: tuple[StepResult, ...]
    directory: str
    manifest: str | None = None
    gate: Gate | None = None
    shard: Shard | None = None
    project_commit: str | None = None
    project_dirty: bool = False
    project_branch: str | None = None
    run: str | None = None
    inputs: RunInputs | None = None

    @property
    def exit_status(self) -> int:
        statuses = {cell.status for cell in self.cells}
        if "error" in statuses or (statuses == {"skipped"} and not self.shard):  # Another shard may have run.
            return 3
        return 1 if "failed" in statuses or (self.gate and not self.gate.passed) else 0

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION, **dataclasses.asdict(self)}


@dataclass(frozen=True, kw_only=True)
class Advised:
    advice: tuple[Advice, ...]
    directory: str
    steps: tuple[StepResult, ...]


@dataclass(frozen=True, kw_only=True)
class Package:
    """A wheel, an AAR or xcframeworks."""

    kind: str
    commit: str
    paths: tuple[str, ...]
    sealed: bool
    toolchain: dict[str, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, kw_only=True)
class Builds:
    runners: tuple[Runner, ...]
    steps: tuple[StepResult, ...]
    packages: tuple[Package, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Pinned:
    commit: str
    pins: dict[str, str]
    uncommitted: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Locked:
    """`sections` gives the number of packages in each section that the selected cells use."""

    path: str
    changed: bool
    commits: dict[str, str]
    sections: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class RenderedImage:
    name: str
    tag: str
    architecture: str
    directory: str


@dataclass(frozen=True)
class Change:
    input: str
    before: str | None
    after: str | None


@dataclass(frozen=True, kw_only=True)
class Explanation:
    kind: str
    label: str
    key: str
    cached: bool
    reason: str
    changes: tuple[Change, ...]


@dataclass(frozen=True, kw_only=True)
class SourceOperator:
    """An operator of the exported graph. `module` is its place in the model, and `line` is `FILE:NUMBER`."""

    name: str
    module: str | None
    line: str | None


@dataclass(frozen=True, kw_only=True)
class Call:
    """One instruction of the program: its rows, as indices into `operators`, and what it was exported from.

    An ETRecord does not see inside a delegate, so all of a delegate call's rows share its `sources`.
    """

    instruction: int
    backend: str | None
    operators: tuple[int, ...]
    sources: tuple[SourceOperator, ...]


@dataclass(frozen=True, kw_only=True)
class AnalyzedCell(CellResult):
    """A run as its trace tells it. A name that nothing records is empty, and an unknown `threads` is 0."""

    trace: str
    unit_assumed: bool
    etrecord: str | None = None
    calls: tuple[Call, ...] = ()


@dataclass(frozen=True, kw_only=True)
class LeftOut:
    trace: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """`directory` is None when nothing was written."""

    cells: tuple[AnalyzedCell, ...]
    comparisons: tuple[Comparison, ...]
    left_out: tuple[LeftOut, ...]
    directory: str | None

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION, **dataclasses.asdict(self)}
