"""One typed declaration per manifest key. It feeds the reader and the JSON Schema for editors."""

from __future__ import annotations

import dataclasses
import re
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    WithJsonSchema,
    model_validator,
)

from orchestrator.errors import suggest
from orchestrator.manifest import assets, backends, descriptions, npus, thresholds, values
from orchestrator.manifest.complaints import Refusal

T = TypeVar("T")


def revision_name(typed: str) -> str:
    """`1.5.1` and `v1.5.1` are one revision, shown as `v1.5.1`. Anything else stays as typed."""
    release = re.fullmatch(r"[vV]?(\d+\.\d+\.\d+)", typed.strip(), re.ASCII)
    return f"v{release[1]}" if release else typed.strip()


class _Also:
    """Tells editors of the shorter spelling that a BeforeValidator accepts: by default, one bare item."""

    def __init__(self, schema: dict[str, Any] | None = None) -> None:
        self.schema = schema

    def __get_pydantic_json_schema__(self, core: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        full = handler(core)
        return {"anyOf": [full, self.schema or full["items"]]}


def _short_for(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


_LISTED = BeforeValidator(lambda value: [value] if isinstance(value, str | dict) else value)
_ANY_CASE = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
_TEXT = _Also({"type": "string"})

Name = Annotated[str, AfterValidator(values.usable_name)]
PathText = Annotated[str, AfterValidator(values.path)]
# An editor's YAML takes `1.10` and `ON` for a number and a boolean. Our reader keeps them as typed.
Scalar = Annotated[str, _Also({"type": ["number", "boolean"]})]
Revision = Annotated[Scalar, AfterValidator(revision_name)]
Several = Annotated[list[T], Field(min_length=1), AfterValidator(values.no_repeats), _LISTED, _Also()]
VersionText = Annotated[Scalar, AfterValidator(values.version)]
NpuName = Annotated[str, AfterValidator(npus.name)]
Seconds = Annotated[float, Field(gt=0, le=1_000_000)]
Size = Annotated[int, BeforeValidator(values.size), _TEXT]
Count = Annotated[int, Field(ge=1, le=2**31 - 1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, json_schema_extra=descriptions.add)

    @model_validator(mode="before")
    @classmethod
    def _empty_is_absent(cls, data: Any) -> Any:
        """A key whose entries are all commented out is left with no value."""
        if not isinstance(data, dict):
            return data
        optional = {field.alias or name for name, field in cls.model_fields.items() if not field.is_required()}
        return {key: value for key, value in data.items() if value is not None or key not in optional}


class Pins(Section):
    torch: VersionText | None = None
    """The torch version, in place of the revision's own."""
    torchao: VersionText | None = None
    """The torchao version to export with."""
    cmake: VersionText | None = None
    """The CMake version, for builds from source."""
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
    zephyr: Annotated[Scalar, AfterValidator(str.strip)] | None = None
    """A tag, branch or commit of Zephyr, or URL#REF for a fork."""
    zephyr_sdk: VersionText | None = Field(default=None, alias="zephyr-sdk")
    """The version of the Zephyr SDK."""


class WeightsSpec(Section):
    hub: Annotated[str, AfterValidator(assets.repository)] | None = None
    """OWNER/NAME on the Hugging Face hub."""
    revision: Annotated[Scalar, AfterValidator(values.path)] | None = None
    """For `hub`: a branch, tag or commit. By default main. The lock holds its commit."""
    folder: PathText | None = None
    """A folder of your own, relative to the manifest."""
    files: Several[PathText] | None = None
    """Globs. By default all of a folder, or the .safetensors and .json files at the top of a repository."""

    @model_validator(mode="after")
    def _has_one_source(self) -> WeightsSpec:
        if bool(self.hub) == bool(self.folder):
            raise Refusal("weights come from either `hub` or `folder`", "Give one of them.")
        if self.folder and self.revision:
            raise Refusal("a folder has no `revision`", "Remove it.")
        return self


class DimensionSpec(Section):
    axes: Annotated[dict[Scalar, Several[int]], Field(min_length=1)]
    """For each input that has this dimension, by its name or position: the axis."""
    min: Count = 1
    max: Count
    multiple_of: Count = 1
    """Its sizes are multiples of this, as a strided convolution may need."""
    sizes: Several[int] | None = None
    """The sizes to check at, beside the example's. By default the least, one in the middle and the greatest."""

    @model_validator(mode="after")
    def _is_a_range(self) -> DimensionSpec:
        low, step = self._least, self.multiple_of
        if self.max <= low:
            raise Refusal(f"its range of {low} to {self.max} leaves nothing to vary", "Raise `max`.")
        for size in (low, self.max, *(self.sizes or ())):
            if not low <= size <= self.max:
                raise Refusal(f"size {size} is outside its range of {low} to {self.max}", "Widen `min` or `max`.")
            if size % step:
                raise Refusal(f"{size} is no multiple of {step}", "Change it, or `multiple_of`.")
        return self

    @property
    def _least(self) -> int:
        return self.multiple_of if self.min == 1 else self.min

    @property
    def request(self) -> dict[str, Any]:
        middle = (self._least + self.max) // 2 // self.multiple_of * self.multiple_of
        sizes = self.sizes or sorted({self._least, middle, self.max})
        return self.model_dump() | {"min": self._least, "sizes": sizes}


class Budgets(Section):
    """Sizes such as 512 KiB or 1.5 MB. A cell that goes over one fails."""

    model_size: Size | None = None
    """The .pte, with its .ptd."""
    planned_memory: Size | None = None
    """The arenas of the method that plans the most."""
    runner_size: Size | None = None
    """The stripped runner, with its own libraries."""
    peak_memory: Size | None = None
    """The runner's largest resident size, on real hardware."""
    flash: Size | None = None
    """Of firmware as it is linked, or as vela estimates it."""
    ram: Size | None = None
    """Of firmware as it is linked, or as vela estimates it."""


_Threshold = Annotated[Scalar, AfterValidator(thresholds.percentage)]


class GateSpec(Section):
    """How far each figure may rise over that of `--baseline`: a percentage such as 5%, or `off`."""

    cost: _Threshold | None = None
    """By default 5%, and 10% for wall time."""
    pte_size: _Threshold | None = None
    """The .pte, with its .ptd. By default 5%."""
    runner_size: _Threshold | None = None
    """The program with its libraries, or firmware's flash. By default 5%."""
    planned_memory: _Threshold | None = None
    """The arenas of the method that plans the most. By default 5%."""
    memory: _Threshold | None = None
    """Peak memory, or firmware's RAM. By default 10%."""
    max_error: _Threshold | None = None
    """By default 100%."""
    error_floor: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    """A `max_error` up to this is never a regression. By default 1e-5."""


class ModelSpec(Section):
    source: PathText
    """FILE:FUNCTION, relative to the manifest, which returns (module, tuple of example inputs). Or a .pte or .pt2.
    A FILE alone defines ModelUnderTest and ModelInputs. A .yaml file is a config of export_llm.
    executorch:FILE:FUNCTION is a file of the revision's own tree."""
    inputs: PathText | None = None
    """FILE:FUNCTION, which returns the tuple of inputs to check with. By default they are seeded."""
    calibration: PathText | None = None
    """Samples for static int8: FILE:FUNCTION, which yields them, or a folder or glob of .npy, .npz or .pt files."""
    evaluation: PathText | None = None
    """Samples to check and to measure the error on, given like `calibration`."""
    metric: PathText | None = None
    """FILE:FUNCTION, which takes (outputs, expected) and returns a number of which more is better."""
    methods: dict[Annotated[str, AfterValidator(values.method)], PathText] = Field(default={})
    """Further methods of the module, each with the FILE:FUNCTION that returns its example inputs."""
    dynamic: dict[Annotated[str, AfterValidator(values.identifier)], DimensionSpec] = Field(default={})
    """The dimensions whose size varies, by names of your choice."""
    root: PathText | None = None
    """The folder that the model may import and read from. By default, the manifest's."""
    weights: Annotated[WeightsSpec, BeforeValidator(assets.short_form), _TEXT] | None = None
    """hf:OWNER/NAME[@REVISION], or a folder. A function that has a parameter `weights` is given their path."""
    packages: Several[Annotated[str, AfterValidator(assets.requirement)]] | None = None
    """Further Python packages that the model imports, as pip names them."""
    tokenizer: PathText | None = None
    """A tokenizer.json, for experiments with a `prompt`. By default the one in `weights`, or beside a .pte."""


_CortexM = Literal[
    "cortex-m0", "cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m7", "cortex-m23", "cortex-m33", "cortex-m35p",
    "cortex-m55", "cortex-m85",
]  # fmt: skip
_Layer = Annotated[Literal["fp32", "int8", "int8-dynamic", "int4"], _ANY_CASE]
_Backend = Annotated[
    str,
    AfterValidator(backends.name),
    WithJsonSchema({"anyOf": [{"enum": list(backends.BACKENDS)}, {"type": "string", "pattern": r"\.py:"}]}),
]


class ExportSpec(Section):
    backends: Several[_Backend] = Field(alias="backend")
    """The delegate to lower to; `portable` uses none. FILE:NAME is your own partitioner. Of several, each is offered
    what those before it left."""
    precision: Annotated[Literal["fp32", "fp16", "int8", "int8-dynamic", "int4"], _ANY_CASE] = "fp32"
    """`int8` is calibrated. `int4` is grouped weights with dynamic int8 activations. The default is the backend's."""
    granularity: Annotated[Literal["per-channel", "per-tensor"], _ANY_CASE] | None = None
    """The scales of int8 weights. By default per-channel."""
    group_size: Annotated[int, Field(ge=32, le=65536, multiple_of=32)] | None = None
    """For int4: the weights that share a scale. By default 32."""
    modules: dict[Scalar, _Layer] = Field(default={})
    """Another precision for these modules, by name or glob. It goes before `operators`, and the last match wins."""
    operators: dict[Scalar, _Layer] = Field(default={})
    """Another precision for these operators, such as linear or conv2d."""
    passes: Several[PathText] | None = None
    """FILE:NAME of each pass over the Edge graph, run before the partitioners."""
    memory_planner: PathText = "greedy"
    """`greedy`, `naive`, or FILE:FUNCTION of your own algorithm."""
    weights: Annotated[Literal["inside", "external"], _ANY_CASE] = "inside"
    """`external` puts them in a .ptd beside the .pte."""
    bundle: bool = False
    """Write a bundled program (.bpte) too, with every checked case in it."""
    budgets: Budgets = Budgets()
    soc: Annotated[str, AfterValidator(lambda typed: typed.strip().upper())] | None = None
    """For `qnn`: Qualcomm's name of the chip, such as SM8750."""
    qnn_sdk: PathText | None = None
    """For `qnn`: the folder of your copy of Qualcomm's AI Runtime SDK."""
    npu: NpuName | None = None
    """For `ethos-u`: such as ethos-u55-128. The firmware and the simulator follow it."""
    system_config: str | None = None
    """For `ethos-u`: one of vela's, such as Ethos_U55_High_End_Embedded."""
    memory_mode: str | None = None
    """For `ethos-u`: one of vela's, such as Shared_Sram."""
    cpu: Annotated[_CortexM, _ANY_CASE] | None = None
    """For `cortex-m`. By default cortex-m55."""
    tolerance: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    """The largest error allowed, as a fraction of each output's largest magnitude."""
    timeout: Seconds = 3600
    """Seconds allowed for the export."""
    models: Several[str] | None = None
    """Only these models."""

    @model_validator(mode="before")
    @classmethod
    def _the_backends_own_precision(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("precision") is None:
            return data | {"precision": backends.precisions(str(data.get("backend")).strip().lower())[0]}
        return data

    @model_validator(mode="after")
    def _suits_its_backend(self) -> ExportSpec:
        owners = {"npu": "ethos-u", "system_config": "ethos-u", "memory_mode": "ethos-u", "cpu": "cortex-m"}
        for key, owner in (owners | {"soc": "qnn", "qnn_sdk": "qnn"}).items():
            if getattr(self, key) is not None and self.backend != owner:
                raise Refusal(f"backend '{self.backend}' takes no `{key}`", f"Remove it, or use backend {owner}.")
        for name in self.backends if len(self.backends) > 1 else ():
            if name in backends.BACKENDS and backends.BACKENDS[name].alone:
                why = "What no delegate takes falls to it anyway." if name == "portable" else "Give it its own export."
                raise Refusal(f"backend '{name}' cannot be one of several", why)
        for key in self._changed:
            if lacking := backends.lacking(self.backends, key):
                raise Refusal(f"backend '{lacking}' takes no `{key}`", "Remove it, or use backend xnnpack.")
        for precision in self.precisions:
            if lacking := backends.without(self.backends, precision):
                allowed = " or ".join(backends.precisions(lacking))
                raise Refusal(f"backend '{lacking}' has no {precision}", f"Use {allowed}.")
        if self.backend == "ethos-u" and not self.ethos_u:
            raise Refusal("backend 'ethos-u' names no NPU", "Add one, as in `npu: ethos-u55-128`.")
        if self.backend == "qnn" and not (self.soc and self.qnn_sdk):
            raise Refusal("backend 'qnn' needs a chip and Qualcomm's SDK", "Add `soc: SM8750` and `qnn_sdk: FOLDER`.")
        return self

    @model_validator(mode="after")
    def _has_no_idle_key(self) -> ExportSpec:
        if self.precision == "fp16" and (self.modules or self.operators):
            raise Refusal("fp16 is for the whole model, and cannot be mixed", "Start from another `precision`.")
        if self.granularity and not {"int8", "int8-dynamic"} & set(self.precisions):
            raise Refusal("`granularity` is for int8, and nothing here is", "Remove it.")
        if self.granularity == "per-tensor" and "int8-dynamic" in self.precisions and "xnnpack" in self.backends:
            raise Refusal("backend 'xnnpack' has int8-dynamic only per channel", "Remove `granularity`.")
        if self.group_size and "int4" not in self.precisions:
            raise Refusal("`group_size` is for int4, and nothing here is", "Remove it.")
        if self.bundle and self.weights == "external":
            raise Refusal("a bundled program cannot hold a .ptd", "Remove `bundle` or `weights`.")
        if self.memory_planner not in (planners := ("greedy", "naive")) and ":" not in self.memory_planner:
            raise Refusal(f"unknown memory planner '{self.memory_planner}'", suggest(self.memory_planner, planners))
        return self

    @property
    def _changed(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)

    @property
    def backend(self) -> str:
        return "+".join(self.backends)

    @property
    def precisions(self) -> list[str]:
        """All that it uses, from the finest to the coarsest."""
        used = {self.precision, *self.modules.values(), *self.operators.values()}
        return [each for each in backends.PRECISIONS if each in used]

    @property
    def is_arms(self) -> bool:
        return self.backend in backends.BACKENDS and backends.BACKENDS[self.backend].is_arms

    @property
    def ethos_u(self) -> npus.Npu | None:
        return npus.configured(self.npu, self.system_config, self.memory_mode) if self.npu else None

    @property
    def lowering(self) -> dict[str, Any]:
        """All that has a say in the .pte, but for the user's own files."""
        npu = {"npu": dataclasses.asdict(self.ethos_u)} if self.ethos_u else {}
        cpu = {"cpu": self.cpu or "cortex-m55"} if self.backend == "cortex-m" else {}
        changed = self._changed
        return {
            # A partitioner of the user's goes by its name, since its path depends on where the manifest lies.
            "backend": "+".join(re.sub(r".*:(.*)", r"your \1", each) for each in self.backends),
            "precision": self.precision,
            "quantizes": any(each in backends.QUANTIZED for each in self.precisions)
            or bool(self.modules or self.operators),
            "calibrates": "int8" in self.precisions,
            **{
                key: changed[key] for key in ("granularity", "group_size", "weights", "bundle", "soc") if key in changed
            },
            **{key: [[*rule] for rule in changed[key].items()] for key in ("modules", "operators") if key in changed},
            **npu,
            **cpu,
        }


class TargetSpec(Section):
    kind: Annotated[str, _ANY_CASE]
    """`container`, `qemu`, `adb`, `mac` or `ssh`; for firmware `fvp`, `qemu-cortex-m` or `command`; with no preset
    `export`, `vela`, `tosa-reference` or `mlia`; or `none` for a preset that is only built."""
    serial: Scalar | None = None
    """Which phone, for `adb`. For `command`, the serial port that the board logs to."""
    host: str | None = None
    """Which machine, for `ssh` and for a `mac` elsewhere: [user@]host or ssh://user@host:port."""
    run: Annotated[list[Scalar], Field(min_length=1), BeforeValidator(values.words), _TEXT] | None = None
    """For `command`: what flashes the board. {elf}, {hex} and {bin} stand for the firmware's files."""
    baud: Annotated[int, Field(ge=1, le=100_000_000)] | None = None
    """For `command`: the serial port's speed. By default 115200."""
    explorer: bool | None = None
    """For `mlia`: write Model Explorer's files too."""


class ProgramSpec(Section):
    file: PathText
    """A C++ file with `main`. It is given the flags of ExecuTorch's executor_runner."""
    writes: Annotated[list[Literal["outputs", "trace"]], _LISTED, _Also()] = Field(default=["outputs"])
    """Without `outputs` it is unchecked. Without `trace` its cost comes from its log."""


class ExperimentSpec(Section):
    preset: str = ""
    """The CMake configure preset that says how the runner is built. Targets that need no runner take none."""
    target: Annotated[TargetSpec, _short_for("kind"), _TEXT]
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
    mode: Annotated[Literal["timing", "xnntrace"], _ANY_CASE] = "timing"
    """`xnntrace` names XNNPACK's micro-kernels and times nothing. It needs a preset that ends in -xnnlog."""
    args: Annotated[list[Annotated[Scalar, AfterValidator(values.flag)]], _LISTED, _Also()] = Field(default=[])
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
    program: Annotated[ProgramSpec, _short_for("file"), _TEXT] | None = None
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


class CompareSpec(Section):
    """Two experiments, two exports or two revisions. Cells are paired along the other axes."""

    baseline: Scalar
    candidate: Scalar
    threads: Annotated[list[Annotated[int, Field(ge=1)]], Field(min_length=2, max_length=2)] | None = None
    """Only this thread count of the baseline, against that one of the candidate."""


class ManifestSpec(Section):
    """A matrix of ExecuTorch revisions, models, exports and experiments."""

    model_config = ConfigDict(title="orchestrator manifest")

    revisions: Annotated[list[Revision], _LISTED, _Also()] = Field(default=[])
    """Releases, tags, branches, commits, pr/123, pr/123^base, OWNER:BRANCH, URL#BRANCH or ./checkout."""
    models: Annotated[dict[Name, Annotated[ModelSpec, _short_for("source"), _TEXT]], Field(min_length=1)]
    exports: dict[Name, ExportSpec] = Field(default={})
    experiments: Annotated[dict[Name, ExperimentSpec], Field(min_length=1)]
    compare: Annotated[list[CompareSpec], _LISTED, _Also()] = Field(default=[])
    source: PathText | None = None
    """The git URL or path of ExecuTorch. By default, upstream."""
    presets: Annotated[list[PathText], _LISTED, _Also()] = Field(default=[])
    """The user's own files in the format of CMakePresets.json."""
    pins: Pins = Pins()
    """Overrides for what a revision pins."""
    gate: GateSpec = GateSpec()


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **ManifestSpec.model_json_schema()}
