"""One typed declaration per manifest key. It feeds the reader and the JSON Schema for editors."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal, TypeVar

from packaging.version import InvalidVersion, Version
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    model_validator,
)

from orchestrator.manifest.complaints import Refusal

T = TypeVar("T")


def _usable_name(name: str) -> str:
    if not name.strip(". ") or "/" in name or not name.isprintable() or len(name.encode()) > 100:
        raise Refusal(
            f"{name!r} cannot be a name",
            "Names become folders and cell ids: use up to 100 printable characters and no '/'.",
        )
    return name


def _no_repeats(items: list[T]) -> list[T]:
    seen: set[str] = set()
    for item in items:
        if repr(item) in seen:
            raise Refusal(f"{item!r} is listed twice", "Remove one of them.")
        seen.add(repr(item))
    return items


def _path(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise Refusal(f"{text!r} is not a path", "Write a path, relative to the manifest.")
    return text.strip()


def revision_name(typed: str) -> str:
    """`1.5.1` and `v1.5.1` are one revision, shown as `v1.5.1`. Anything else stays as typed."""
    release = re.fullmatch(r"[vV]?(\d+\.\d+\.\d+)", typed.strip(), re.ASCII)
    return f"v{release[1]}" if release else typed.strip()


def _version(typed: str) -> str:
    """In one spelling, so that `2.13` and `2.13.0+cpu` are the same pin."""
    try:
        version = Version(typed)
    except InvalidVersion:
        raise Refusal(f"'{typed}' is not a version", "Write one such as 2.13.0.") from None
    if version.local not in (None, "cpu"):
        raise Refusal(f"only CPU builds are used, not '+{version.local}'", f"Write {version.public}.")
    return version.public.replace(version.base_version, f"{version.major}.{version.minor}.{version.micro}", 1)


def _ndk(typed: str) -> str:
    if not re.fullmatch(r"r\d+[a-z]?(-beta\d)?", typed.strip().lower(), re.ASCII):
        raise Refusal(f"'{typed}' is not an NDK release", "Write one such as r28c.")
    return typed.strip().lower()


def _mask(typed: str) -> str:
    """In one spelling: a hexadecimal mask."""
    text, mask = typed.replace(" ", "").lower(), 0
    if re.fullmatch(r"0x[0-9a-f]{1,256}", text):
        mask = int(text, 16)
    elif re.fullmatch(r"\d{1,3}(-\d{1,3})?(,\d{1,3}(-\d{1,3})?)*", text, re.ASCII):
        spans = [[*map(int, each.split("-"))] for each in text.split(",")]
        mask = sum({1 << cpu for span in spans for cpu in range(span[0], span[-1] + 1)})
    if not mask:
        raise Refusal(f"'{typed}' names no CPU", "Write a mask such as 0xf0, or numbers such as 4-7.")
    return hex(mask)


def _flag(text: str) -> str:
    if not text.isprintable():
        raise Refusal(f"{text!r} cannot be a flag", "Write it on one line.")
    if re.match(r"--?(model_path|output_file|num_executions|cpu_threads|etdump_path)\b", text):
        raise Refusal(f"{text} is set by the experiment's own keys", "Remove it.")
    return text


def _variable(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+/-]*", name, re.ASCII):
        raise Refusal(f"{name!r} cannot be a CMake variable", "Write its name alone, with no -D and no type.")
    return name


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

Name = Annotated[str, AfterValidator(_usable_name)]
PathText = Annotated[str, AfterValidator(_path)]
# An editor's YAML takes `1.10` and `ON` for a number and a boolean. Our reader keeps them as typed.
Scalar = Annotated[str, _Also({"type": ["number", "boolean"]})]
Revision = Annotated[Scalar, AfterValidator(revision_name)]
Several = Annotated[list[T], Field(min_length=1), AfterValidator(_no_repeats), _LISTED, _Also()]
Seconds = Annotated[float, Field(gt=0, le=1_000_000)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_is_absent(cls, data: Any) -> Any:
        """A key whose entries are all commented out is left with no value."""
        if not isinstance(data, dict):
            return data
        optional = {name for name, field in cls.model_fields.items() if not field.is_required()}
        return {key: value for key, value in data.items() if value is not None or key not in optional}


class Pins(Section):
    torch: Annotated[Scalar, AfterValidator(_version)] | None = None
    """The torch version, in place of the revision's own."""
    torchao: Annotated[Scalar, AfterValidator(_version)] | None = None
    """The torchao version to export with."""
    cmake: Annotated[Scalar, AfterValidator(_version)] | None = None
    """The CMake version, for builds from source."""
    ndk: Annotated[str, AfterValidator(_ndk)] | None = None
    """The Android NDK release, such as r28c."""
    xnnpack: Annotated[Scalar, AfterValidator(str.strip)] | None = None
    """A commit, tag or branch of XNNPACK, URL#REF for a fork, or ./folder."""
    kleidiai: Annotated[Scalar, AfterValidator(str.strip)] | None = None
    """A commit, tag or branch of KleidiAI, URL#REF for a fork, or ./folder."""


class ModelSpec(Section):
    source: PathText
    """FILE:FUNCTION, relative to the manifest, which returns (module, tuple of example inputs). Or a .pte.
    executorch:FILE:FUNCTION is a file of the revision's own tree."""
    inputs: PathText | None = None
    """FILE:FUNCTION, which returns the tuple of inputs to check with. By default they are seeded."""
    root: PathText | None = None
    """The folder that the model may import and read from. By default, the manifest's."""


class ExportSpec(Section):
    backend: Annotated[Literal["portable", "xnnpack"], _ANY_CASE]
    """The delegate to lower to; `portable` uses none."""
    precision: Annotated[Literal["fp32", "fp16", "int8"], _ANY_CASE] = "fp32"
    tolerance: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    """The largest error allowed, as a fraction of each output's largest magnitude."""
    timeout: Seconds = 3600
    """Seconds allowed for the export."""
    models: Several[str] | None = None
    """Only these models."""

    @property
    def lowering(self) -> dict[str, Any]:
        """All that has a say in the .pte."""
        return {"backend": self.backend, "precision": self.precision}


class TargetSpec(Section):
    kind: Annotated[str, _ANY_CASE]
    """`container`, `qemu`, `adb`, `mac` or `ssh`; or `none` for a preset that is only built."""
    serial: Scalar | None = None
    """Which phone, for `adb`."""
    host: str | None = None
    """Which machine, for `ssh` and for a `mac` elsewhere: [user@]host or ssh://user@host:port."""


class ExperimentSpec(Section):
    preset: str
    """The CMake configure preset that says how the runner is built."""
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
    affinity: Annotated[Scalar, AfterValidator(_mask)] | None = None
    """The CPUs to run on: a mask such as 0xf0, or numbers such as 4-7."""
    mode: Annotated[Literal["timing", "xnntrace"], _ANY_CASE] = "timing"
    """`xnntrace` names XNNPACK's micro-kernels and times nothing. It needs a preset that ends in -xnnlog."""
    args: Annotated[list[Annotated[Scalar, AfterValidator(_flag)]], _LISTED, _Also()] = Field(default=[])
    """Further flags for the runner."""
    optional: bool = False
    """Skip this experiment when its target is absent."""
    allow_mismatch: bool = False
    """Run a given .pte even if the store knows it only from other commits."""
    cmake: dict[Annotated[str, AfterValidator(_variable)], Scalar] = Field(default={})
    """Variables set over the preset's."""
    submodules: Several[str] | None = None
    """Submodules that the build needs, beyond those that its options are known to."""
    pins: Pins = Pins()
    """Overrides for this experiment alone."""
    models: Several[str] | None = None
    """Only these models."""
    exports: Several[str] | None = None
    """Only these exports."""
    revisions: Several[Revision] | None = None
    """Only these revisions."""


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


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **ManifestSpec.model_json_schema()}
