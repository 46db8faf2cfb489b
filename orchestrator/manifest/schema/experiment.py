"""An entry of `experiments`."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from orchestrator.manifest import values
from orchestrator.manifest.document import Refusal
from orchestrator.manifest.schema.fields import (
    ANY_CASE,
    LISTED,
    TEXT,
    Also,
    NpuName,
    PathText,
    Revision,
    Scalar,
    Seconds,
    Section,
    Several,
    short_for,
)
from orchestrator.manifest.schema.limits import Budgets, GateSpec
from orchestrator.manifest.schema.pins import Pins


class TargetSpec(Section):
    kind: Annotated[str, ANY_CASE]
    """`container`, `qemu`, `adb`, `mac` or `ssh`; for firmware `fvp`, `qemu-cortex-m` or `command`; with no preset
    `export`, `vela`, `tosa-reference` or `mlia`; or `none` for a preset that is only built."""
    serial: Scalar | None = None
    """Which phone, for `adb`. For `command`, the serial port that the board logs to."""
    host: str | None = None
    """Which machine, for `ssh` and for a `mac` elsewhere: [user@]host or ssh://user@host:port."""
    run: Annotated[list[Scalar], Field(min_length=1), BeforeValidator(values.words), TEXT] | None = None
    """For `command`: what flashes the board. {elf}, {hex} and {bin} stand for the firmware's files."""
    baud: Annotated[int, Field(ge=1, le=100_000_000)] | None = None
    """For `command`: the serial port's speed. By default 115200."""
    explorer: bool | None = None
    """For `mlia`: write Model Explorer's files too."""


class ProgramSpec(Section):
    file: PathText
    """A C++ file with `main`. It is given the flags of ExecuTorch's executor_runner."""
    writes: Annotated[list[Literal["outputs", "trace"]], LISTED, Also()] = Field(default=["outputs"])
    """Without `outputs` it is unchecked. Without `trace` its cost comes from its log."""


class ExperimentSpec(Section):
    preset: str = ""
    """The CMake configure preset that says how the runner is built. Targets that need no runner take none."""
    target: Annotated[TargetSpec, short_for("kind"), TEXT]
    """Where the runner runs."""
    threads: Several[Annotated[int, Field(ge=1, le=1024)]] = Field(default=[1])
    """One cell for each thread count."""
    runs: Annotated[int, Field(ge=1, le=100_000)] | None = None
    """Inferences to measure. The default depends on the target."""
    warmup: Annotated[int, Field(ge=0, le=100_000)] | None = None
    """Inferences to discard at the start of each process."""
    timeout: Seconds = 1800
    """Seconds allowed for the run."""
    budget: Annotated[float, Field(ge=0, le=1_000_000)] = 120
    """Seconds that a comparison of timings may go on sampling for, until its verdict is clear."""
    cooling: Annotated[float, Field(ge=0, le=1_000_000)] = 120
    """Seconds to wait at most, before each process, for a device to cool."""
    affinity: Annotated[Scalar, AfterValidator(values.mask)] | None = None
    """The CPUs to run on: a mask such as 0xf0, or numbers such as 4-7."""
    mode: Annotated[Literal["timing", "xnntrace"], ANY_CASE] = "timing"
    """`xnntrace` names XNNPACK's micro-kernels and times nothing. It needs a preset that ends in -xnnlog."""
    args: Annotated[list[Annotated[Scalar, AfterValidator(values.flag)]], LISTED, Also()] = Field(default=[])
    """Further flags for the runner."""
    prompt: Annotated[Scalar, Field(min_length=1)] | None = None
    """Text for a language model to continue."""
    max_new_tokens: Annotated[int, Field(ge=1, le=100_000)] | None = None
    """The tokens to generate after `prompt`. By default 32."""
    optional: bool = False
    """Skip this experiment when its target is absent."""
    allow_mismatch: bool = False
    """Run a given .pte even if the store knows it only from other commits."""
    cmake: dict[Annotated[str, AfterValidator(values.variable)], Scalar] = Field(default={})
    """Variables set over the preset's."""
    sources: Several[PathText] | None = None
    """C and C++ files or folders of your own to build into the runner: kernels and backends."""
    program: Annotated[ProgramSpec, short_for("file"), TEXT] | None = None
    """Your own program on the Module API, as the runner."""
    selective: bool = False
    """Link only what this experiment's .pte files need."""
    budgets: Budgets = Budgets()
    submodules: Several[str] | None = None
    """Submodules that the build needs, beyond those that its options are known to."""
    board: Annotated[str, AfterValidator(values.board)] | None = None
    """For preset `zephyr`: any Zephyr board with a 32-bit Arm core. By default, the simulator's."""
    npu: NpuName | None = None
    """The NPU that a real board has. A .pte that was made for another is refused."""
    app: PathText | None = None
    """The folder of your own Zephyr application, in place of the stock sample."""
    kconfig: dict[Annotated[str, AfterValidator(values.symbol)], Annotated[Scalar, AfterValidator(values.setting)]] = (
        Field(default={})
    )
    """Kconfig symbols, set over the application's."""
    overlays: Several[PathText] | None = None
    """Devicetree overlays and Kconfig fragments (.conf), applied over the application's."""
    west: PathText | None = None
    """Your own west.yml. Its ExecuTorch, if it has one, is replaced by the cell's."""
    modules: Several[str] | None = None
    """Further projects of Zephyr's own west.yml that the board needs, such as hal_stm32."""
    pins: Pins = Pins()
    """Overrides for this experiment alone."""
    gate: GateSpec = GateSpec()
    """Thresholds for this experiment alone."""
    models: Several[str] | None = None
    """Only these models."""
    exports: Several[str] | None = None
    """Only these exports."""
    revisions: Several[Revision] | None = None
    """Only these revisions."""

    @model_validator(mode="after")
    def _has_something_to_continue(self) -> ExperimentSpec:
        if self.max_new_tokens and not self.prompt:
            raise Refusal("`max_new_tokens` needs a `prompt`", "Add one, or remove it.")
        return self

    @property
    def new_tokens(self) -> int:
        return self.max_new_tokens or 32
