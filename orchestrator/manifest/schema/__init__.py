"""One typed declaration per manifest key. It feeds the reader and the JSON Schema for editors."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import ConfigDict, Field

from orchestrator.manifest.schema.experiment import ExperimentSpec, Pins
from orchestrator.manifest.schema.export import ExportSpec
from orchestrator.manifest.schema.fields import (
    LISTED,
    TEXT,
    Also,
    Name,
    PathText,
    Revision,
    Scalar,
    Section,
    revision_name,
    short_for,
)
from orchestrator.manifest.schema.limits import Budgets, ManifestGateSpec
from orchestrator.manifest.schema.model import ModelSpec

__all__ = [
    "Budgets",
    "CompareSpec",
    "ExperimentSpec",
    "ExportSpec",
    "ManifestSpec",
    "ModelSpec",
    "PathText",
    "Pins",
    "Section",
    "json_schema",
    "revision_name",
]


class CompareSpec(Section):
    """Two experiments, two exports or two revisions. Cells are paired along the other axes."""

    baseline: Scalar
    candidate: Scalar
    threads: Annotated[list[Annotated[int, Field(ge=1)]], Field(min_length=2, max_length=2)] | None = None
    """Only this thread count of the baseline, against that one of the candidate."""


class ManifestSpec(Section):
    """A matrix of ExecuTorch revisions, models, exports and experiments."""

    model_config = ConfigDict(title="orchestrator manifest")

    revisions: Annotated[list[Revision], LISTED, Also()] = Field(default=[])
    """Releases, tags, branches, commits, pr/123, pr/123^base, OWNER:BRANCH, URL#BRANCH or ./checkout."""
    models: Annotated[dict[Name, Annotated[ModelSpec, short_for("source"), TEXT]], Field(min_length=1)]
    exports: dict[Name, ExportSpec] = Field(default={})
    experiments: Annotated[dict[Name, ExperimentSpec], Field(min_length=1)]
    compare: Annotated[list[CompareSpec], LISTED, Also()] = Field(default=[])
    source: PathText | None = None
    """The git URL or path of ExecuTorch. By default, upstream."""
    presets: Annotated[list[PathText], LISTED, Also()] = Field(default=[])
    """The user's own files in the format of CMakePresets.json."""
    pins: Pins = Pins()
    """Overrides for what a revision pins."""
    gate: ManifestGateSpec = ManifestGateSpec()


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **ManifestSpec.model_json_schema()}
