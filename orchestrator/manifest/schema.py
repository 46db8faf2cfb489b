"""One typed declaration per manifest key. It feeds the reader and the JSON Schema for editors."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal, TypeVar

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
    release = re.fullmatch(r"[vV]?(\d+(?:\.\d+)+)", typed.strip())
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
    torch: Annotated[Scalar, AfterValidator(str.strip)] | None = None
    """The torch version to export with, in place of the release's own."""


class ModelSpec(Section):
    source: PathText
    """FILE:FUNCTION, relative to the manifest, which returns (module, tuple of example inputs). Or a .pte."""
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


class TargetSpec(Section):
    kind: Annotated[str, _ANY_CASE]
    """`container` for wall time on this host, or `qemu` for Arm instruction counts."""
    serial: Scalar | None = None
    """Which device, for a target that is one."""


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
    optional: bool = False
    """Skip this experiment when its target is absent."""
    allow_mismatch: bool = False
    """Run a given .pte even if the store knows it only from other commits."""
    cmake: dict[str, Scalar] = Field(default={})
    """Variables set over the preset's."""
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


class ManifestSpec(Section):
    """A matrix of ExecuTorch revisions, models, exports and experiments."""

    model_config = ConfigDict(title="orchestrator manifest")

    revisions: Annotated[list[Revision], _LISTED, _Also()] = Field(default=[])
    """ExecuTorch releases, such as v1.5.1."""
    models: Annotated[dict[Name, Annotated[ModelSpec, _short_for("source"), _TEXT]], Field(min_length=1)]
    exports: dict[Name, ExportSpec] = Field(default={})
    experiments: Annotated[dict[Name, ExperimentSpec], Field(min_length=1)]
    compare: Annotated[list[CompareSpec], _LISTED, _Also()] = Field(default=[])
    source: str | None = None
    """The git URL or path of ExecuTorch. Releases come from their wheels and do not use it."""
    presets: Annotated[list[PathText], _LISTED, _Also()] = Field(default=[])
    """The user's own files in the format of CMakePresets.json."""
    pins: Pins = Pins()
    """Overrides for what a revision pins."""


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **ManifestSpec.model_json_schema()}
