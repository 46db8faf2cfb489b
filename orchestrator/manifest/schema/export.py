"""An entry of `exports`."""

from __future__ import annotations

import dataclasses
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, WithJsonSchema, model_validator

from orchestrator.errors import suggest
from orchestrator.manifest import backends, npus
from orchestrator.manifest.document import Refusal
from orchestrator.manifest.schema.fields import ANY_CASE, Affects, NpuName, PathText, Scalar, Seconds, Section, Several
from orchestrator.manifest.schema.limits import Budgets

_CortexM = Literal[
    "cortex-m0", "cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m7", "cortex-m23", "cortex-m33", "cortex-m35p",
    "cortex-m55", "cortex-m85",
]  # fmt: skip
_Layer = Annotated[Literal["fp32", "int8", "int8-dynamic", "int4"], ANY_CASE]
_Backend = Annotated[
    str,
    AfterValidator(backends.name),
    WithJsonSchema({"anyOf": [{"enum": list(backends.BACKENDS)}, {"type": "string", "pattern": r"\.py:"}]}),
]


class ExportSpec(Section):
    backends: Annotated[Several[_Backend], Affects("export", compared=False)] = Field(alias="backend")
    """The delegate to lower to; `portable` uses none. FILE:NAME is your own partitioner. Of several, each is offered
    what those before it left."""
    precision: Annotated[Literal["fp32", "fp16", "int8", "int8-dynamic", "int4"], ANY_CASE, Affects("export")] = "fp32"
    """`int8` is calibrated. `int4` is grouped weights with dynamic int8 activations. The default is the backend's."""
    granularity: Annotated[Annotated[Literal["per-channel", "per-tensor"], ANY_CASE] | None, Affects("export")] = None
    """The scales of int8 weights. By default per-channel."""
    group_size: Annotated[Annotated[int, Field(ge=32, le=65536, multiple_of=32)] | None, Affects("export")] = None
    """For int4: the weights that share a scale. By default 32."""
    modules: Annotated[dict[Scalar, _Layer], Affects("export")] = Field(default={})
    """Another precision for these modules, by name or glob. It goes before `operators`, and the last match wins."""
    operators: Annotated[dict[Scalar, _Layer], Affects("export")] = Field(default={})
    """Another precision for these operators, such as linear or conv2d."""
    passes: Annotated[Several[PathText] | None, Affects("export")] = None
    """FILE:NAME of each pass over the Edge graph, run before the partitioners."""
    memory_planner: Annotated[PathText, Affects("export")] = "greedy"
    """`greedy`, `naive`, or FILE:FUNCTION of your own algorithm."""
    weights: Annotated[Literal["inside", "external"], ANY_CASE, Affects("export")] = "inside"
    """`external` puts them in a .ptd beside the .pte."""
    bundle: Annotated[bool, Affects("export", compared=False)] = False
    """Write a bundled program (.bpte) too, with every checked case in it."""
    budgets: Annotated[Budgets, Affects("report")] = Budgets()
    soc: Annotated[Annotated[str, AfterValidator(lambda typed: typed.strip().upper())] | None, Affects("export")] = None
    """For `qnn`: Qualcomm's name of the chip, such as SM8750."""
    qnn_sdk: Annotated[PathText | None, Affects("export", compared=False)] = None
    """For `qnn`: the folder of your copy of Qualcomm's AI Runtime SDK."""
    npu: Annotated[NpuName | None, Affects("export", compared=False)] = None
    """For `ethos-u`: such as ethos-u55-128. The firmware and the simulator follow it."""
    system_config: Annotated[str | None, Affects("export", compared=False)] = None
    """For `ethos-u`: one of vela's, such as Ethos_U55_High_End_Embedded."""
    memory_mode: Annotated[str | None, Affects("export", compared=False)] = None
    """For `ethos-u`: one of vela's, such as Shared_Sram."""
    cpu: Annotated[Annotated[_CortexM, ANY_CASE] | None, Affects("export", compared=False)] = None
    """For `cortex-m`. By default cortex-m55."""
    tolerance: Annotated[Annotated[float, Field(ge=0, allow_inf_nan=False)] | None, Affects("report")] = None
    """The largest error allowed, as a fraction of each output's largest magnitude."""
    timeout: Annotated[Seconds, Affects("report")] = 3600
    """Seconds allowed for the export."""
    models: Annotated[Several[str] | None, Affects("report")] = None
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
