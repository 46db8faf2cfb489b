"""An entry of `experiments`, and the `pins` that it shares with the manifest."""

from __future__ import annotations

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from orchestrator.manifest import values
from orchestrator.manifest.document import Refusal
from orchestrator.manifest.schema.fields import (
    ANY_CASE,
    LISTED,
    TEXT,
    Affects,
    Also,
    NpuName,
    PathText,
    Revision,
    Scalar,
    Seconds,
    Section,
    Several,
    VersionText,
    short_for,
)
from orchestrator.manifest.schema.limits import Budgets, GateSpec
from orchestrator.urls import holds_secret


def _without_credentials(typed: str) -> str:
    if holds_secret(typed):
        raise Refusal(
            "an address in `pins` cannot hold credentials, since results show it",
            "Give them to git's credential helper.",
        )
    return typed


def _compiler(typed: str) -> str:
    name = typed.strip().lower()
    if not re.fullmatch(r"gcc-([89]|[1-9]\d)|clang-[1-9]\d", name, re.ASCII):
        raise Refusal(
            f"'{typed}' is not a compiler that can be chosen",
            "Write gcc-N from gcc-8 on, or clang-N from clang-10 on, with the major version alone.",
        )
    return name


class Pins(Section):
    torch: VersionText | None = None
    """The torch version, in place of the revision's own."""
    torchao: VersionText | None = None
    """The torchao version to export with."""
    cmake: VersionText | None = None
    """The CMake version, for builds from source."""
    compiler: Annotated[str, AfterValidator(_compiler)] | None = None
    """The compiler of a Linux runner, such as gcc-15 or clang-19. The default is gcc-14."""
    ndk: Annotated[str, AfterValidator(values.ndk)] | None = None
    """The Android NDK release, such as r28c."""
    xnnpack: Annotated[Scalar, AfterValidator(str.strip)] | None = None
    """A commit, tag or branch of XNNPACK, URL#REF for a fork, or ./folder."""
    kleidiai: Annotated[Scalar, AfterValidator(str.strip)] | None = None
    """A commit, tag or branch of KleidiAI, URL#REF for a fork, or ./folder."""
    vela: VersionText | None = None
    """The version of ethos-u-vela."""
    tosa_tools: VersionText | None = Field(default=None, alias="tosa-tools")
    """The version of tosa-tools."""
    model_converter: VersionText | None = Field(default=None, alias="model-converter")
    """The version of Arm's ML SDK model converter, for VGF."""
    zephyr: Annotated[Scalar, AfterValidator(str.strip), AfterValidator(_without_credentials)] | None = None
    """A tag, branch or commit of Zephyr, or URL#REF for a fork."""
    zephyr_sdk: VersionText | None = Field(default=None, alias="zephyr-sdk")
    """The version of the Zephyr SDK."""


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
    preset: Annotated[str, Affects("runner", compared=False)] = ""
    """The CMake configure preset that says how the runner is built. Targets that need no runner take none."""
    target: Annotated[TargetSpec, short_for("kind"), TEXT, Affects("run", compared=False)]
    """Where the runner runs."""
    threads: Annotated[Several[Annotated[int, Field(ge=1, le=1024)]], Affects("run", compared=False)] = Field(
        default=[1]
    )
    """One cell for each thread count."""
    runs: Annotated[Annotated[int, Field(ge=1, le=100_000)] | None, Affects("run", compared=False)] = None
    """Inferences to measure. The default depends on the target."""
    warmup: Annotated[Annotated[int, Field(ge=0, le=100_000)] | None, Affects("run", compared=False)] = None
    """Inferences to discard at the start of each process."""
    timeout: Annotated[Seconds, Affects("report")] = 1800
    """Seconds allowed for the run."""
    budget: Annotated[float, Field(ge=0, le=1_000_000), Affects("run", compared=False)] = 120
    """Seconds that a comparison of timings may go on sampling for, until its verdict is clear."""
    cooling: Annotated[float, Field(ge=0, le=1_000_000), Affects("run", compared=False)] = 120
    """Seconds to wait at most, before each process, for a device to cool."""
    affinity: Annotated[Annotated[Scalar, AfterValidator(values.mask)] | None, Affects("run", compared=False)] = None
    """The CPUs to run on: a mask such as 0xf0, or numbers such as 4-7."""
    mode: Annotated[Literal["timing", "xnntrace"], ANY_CASE, Affects("run", compared=False)] = "timing"
    """`xnntrace` names XNNPACK's micro-kernels and times nothing. It needs a preset that ends in -xnnlog."""
    args: Annotated[
        list[Annotated[Scalar, AfterValidator(values.flag)]], LISTED, Also(), Affects("run", compared=False)
    ] = Field(default=[])
    """Further flags for the runner."""
    prompt: Annotated[Annotated[Scalar, Field(min_length=1)] | None, Affects("run")] = None
    """Text for a language model to continue."""
    max_new_tokens: Annotated[Annotated[int, Field(ge=1, le=100_000)] | None, Affects("run", compared=False)] = None
    """The tokens to generate after `prompt`. By default 32."""
    optional: Annotated[bool, Affects("report")] = False
    """Skip this experiment when its target is absent."""
    allow_mismatch: Annotated[bool, Affects("report")] = False
    """Run a given .pte even if the store knows it only from other commits."""
    cmake: Annotated[
        dict[Annotated[str, AfterValidator(values.variable)], Scalar], Affects("runner", compared=False)
    ] = Field(default={})
    """Variables set over the preset's."""
    sources: Annotated[Several[PathText] | None, Affects("runner", shown_as="own sources")] = None
    """C and C++ files or folders of your own to build into the runner: kernels and backends."""
    program: Annotated[Annotated[ProgramSpec, short_for("file"), TEXT] | None, Affects("runner")] = None
    """Your own program on the Module API, as the runner."""
    selective: Annotated[bool, Affects("runner")] = False
    """Link only what this experiment's .pte files need."""
    budgets: Annotated[Budgets, Affects("report")] = Budgets()
    submodules: Annotated[Several[str] | None, Affects("runner", compared=False)] = None
    """Submodules that the build needs, beyond those that its options are known to."""
    board: Annotated[Annotated[str, AfterValidator(values.board)] | None, Affects("runner", compared=False)] = None
    """For preset `zephyr`: any Zephyr board with a 32-bit Arm core. By default, the simulator's."""
    npu: Annotated[NpuName | None, Affects("runner", compared=False)] = None
    """The NPU that a real board has. A .pte that was made for another is refused."""
    app: Annotated[PathText | None, Affects("runner", compared=False)] = None
    """The folder of your own Zephyr application, in place of the stock sample."""
    kconfig: Annotated[
        dict[Annotated[str, AfterValidator(values.symbol)], Annotated[Scalar, AfterValidator(values.setting)]],
        Affects("runner", compared=False),
    ] = Field(default={})
    """Kconfig symbols, set over the application's."""
    overlays: Annotated[Several[PathText] | None, Affects("runner", compared=False)] = None
    """Devicetree overlays and Kconfig fragments (.conf), applied over the application's."""
    west: Annotated[PathText | None, Affects("runner", compared=False)] = None
    """Your own west.yml. Its ExecuTorch, if it has one, is replaced by the cell's."""
    modules: Annotated[Several[str] | None, Affects("runner", compared=False)] = None
    """Further projects of Zephyr's own west.yml that the board needs, such as hal_stm32."""
    pins: Annotated[Pins, Affects("runner", compared=False)] = Pins()
    """Overrides for this experiment alone."""
    gate: Annotated[GateSpec, Affects("report")] = GateSpec()
    """Thresholds for this experiment alone."""
    models: Annotated[Several[str] | None, Affects("report")] = None
    """Only these models."""
    exports: Annotated[Several[str] | None, Affects("report")] = None
    """Only these exports."""
    revisions: Annotated[Several[Revision] | None, Affects("report")] = None
    """Only these revisions."""

    @model_validator(mode="after")
    def _has_something_to_continue(self) -> ExperimentSpec:
        if self.max_new_tokens and not self.prompt:
            raise Refusal("`max_new_tokens` needs a `prompt`", "Add one, or remove it.")
        return self

    @property
    def new_tokens(self) -> int:
        return self.max_new_tokens or 32
