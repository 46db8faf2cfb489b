"""An entry of `models`."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from orchestrator.manifest import assets, hub_tasks, values
from orchestrator.manifest.document import Refusal
from orchestrator.manifest.schema.fields import TEXT, Count, PathText, Scalar, Section, Several

_OF_THE_HUB = ("task", "data", "length", "trust_remote_code")
_Task = Annotated[str, AfterValidator(hub_tasks.name), WithJsonSchema({"enum": list(hub_tasks.TASKS)})]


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
        low = self._least
        step = self.multiple_of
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


class ModelSpec(Section):
    source: PathText
    """FILE:FUNCTION, relative to the manifest, which returns (module, tuple of example inputs). Or a .pte or .pt2.
    A FILE alone defines ModelUnderTest and ModelInputs. A .yaml file is a config of export_llm.
    executorch:FILE:FUNCTION is a file of the revision's own tree. hf:OWNER/NAME[@REVISION] is a model of the hub."""
    task: _Task | None = None
    """For a model of the hub. By default, the one that its config names."""
    data: PathText | None = None
    """For a model of the hub: a file, folder or glob of text lines, images or audio, to calibrate and evaluate on."""
    length: Annotated[int, Field(ge=1, le=2**17)] | None = None
    """For a model of the hub: the tokens of a text or of a KV cache, or the seconds of a clip."""
    trust_remote_code: bool = False
    """For a model of the hub: run the repository's own Python, in the sealed export."""
    inputs: PathText | None = None
    """FILE:FUNCTION, which returns the tuple of inputs to check with. By default they are seeded."""
    calibration: PathText | None = None
    """Samples for int8: FILE:FUNCTION, which yields them, or a folder or glob of .npy, .npz or .pt files."""
    evaluation: PathText | None = None
    """Samples to check and to measure the error on, given like `calibration`."""
    metric: PathText | None = None
    """FILE:FUNCTION, which takes (outputs, expected) and returns a number of which more is better."""
    min_score: Annotated[float, Field(allow_inf_nan=False)] | None = None
    """The least that `metric` may give. It then decides whether a cell passes, in place of the default tolerance."""
    methods: dict[Annotated[str, AfterValidator(values.method)], PathText] = Field(default={})
    """Further methods of the module, each with the FILE:FUNCTION that returns its example inputs."""
    dynamic: dict[Annotated[str, AfterValidator(values.identifier)], DimensionSpec] = Field(default={})
    """The dimensions whose size varies, by names of your choice."""
    root: PathText | None = None
    """The folder that the model may import and read from. By default, the manifest's."""
    weights: Annotated[WeightsSpec, BeforeValidator(assets.short_form), TEXT] | None = None
    """hf:OWNER/NAME[@REVISION], or a folder. A function that has a parameter `weights` is given their path."""
    packages: Several[Annotated[str, AfterValidator(assets.requirement)]] | None = None
    """Further Python packages that the model imports, as pip names them."""
    tokenizer: PathText | None = None
    """A tokenizer.json, for experiments with a `prompt`. By default the one in `weights`, or beside a .pte."""

    @model_validator(mode="after")
    def _has_a_metric_to_limit(self) -> ModelSpec:
        if self.min_score is not None and not (self.metric or assets.is_on_hub(self.source)):
            raise Refusal("`min_score` needs a `metric`", "Add one, as in `metric: model.py:accuracy`.")
        return self

    @model_validator(mode="after")
    def _suits_its_source(self) -> ModelSpec:
        if not assets.is_on_hub(self.source):
            for key in (key for key in _OF_THE_HUB if getattr(self, key)):
                raise Refusal(f"`{key}` is for a model of the hub", "Remove it, or write `source: hf:OWNER/NAME`.")
            return self
        assets.hub_name(self.source)
        if self.weights:
            raise Refusal("a model of the hub has its own `weights`", "Remove them, or give it a function as `source`.")
        if self.data and self.calibration and self.evaluation:
            raise Refusal("`calibration` and `evaluation` leave `data` unused", "Remove it, or one of them.")
        return self
