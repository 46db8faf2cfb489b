"""An entry of `exports`."""

from __future__ import annotations

import dataclasses
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, WithJsonSchema, model_validator

from orchestrator import backends
from orchestrator.backends.backend import PRECISIONS, QUANTIZED, Backend, Options
from orchestrator.errors import InputError, suggest
from orchestrator.manifest import npus
from orchestrator.manifest.document import Refusal
from orchestrator.manifest.schema.fields import ANY_CASE, Affects, NpuName, PathText, Scalar, Seconds, Section, Several
from orchestrator.manifest.schema.limits import Budgets

_CortexM = Literal[
    "cortex-m0", "cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m7", "cortex-m23", "cortex-m33", "cortex-m35p",
    "cortex-m55", "cortex-m85",
]  # fmt: skip
_Layer = Annotated[Literal["fp32", "int8", "int8-dynamic", "int4"], ANY_CASE]


def _backend_name(typed: str) -> str:
    """One of the table's in any case, or the user's own FILE.py:NAME."""
    if (plain := typed.strip().lower()) in backends.BACKENDS:
        return plain
    if ".py" not in typed:
        raise Refusal(f"it cannot be '{typed}'", suggest(typed, backends.BACKENDS))
    return typed.strip()


_Backend = Annotated[
    str,
    AfterValidator(_backend_name),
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
        changed = self._changed
        for owner in backends.BACKENDS.values():
            for key in owner.keys:
                if key in changed and not any(key in backend.keys for backend in self.known_backends):
                    raise Refusal(
                        f"backend '{self.backend}' takes no `{key}`", f"Remove it, or use backend {owner.name}."
                    )
        for backend in self.known_backends:
            if backend.not_in_a_list and len(self.backends) > 1:
                raise Refusal(f"backend '{backend.name}' cannot be one of several", backend.not_in_a_list)
        for key in changed:
            if lacking := self.backend_lacking(key):
                raise Refusal(f"backend '{lacking}' takes no `{key}`", "Remove it, or use backend xnnpack.")
        for name in [backend.name for backend in self.known_backends] or self.backends:
            allowed = backends.precisions(name)
            for precision in self.precisions:
                if precision not in allowed:
                    raise Refusal(f"backend '{name}' has no {precision}", f"Use {' or '.join(allowed)}.")
        try:
            for backend in self.known_backends:
                backend.validate(self._options)
        except InputError as error:
            raise Refusal(error.cause, error.remedy) from None
        return self

    @model_validator(mode="after")
    def _has_no_idle_key(self) -> ExportSpec:
        if self.precision == "fp16" and (self.modules or self.operators):
            raise Refusal("fp16 is for the whole model, and cannot be mixed", "Start from another `precision`.")
        if self.granularity and not {"int8", "int8-dynamic"} & set(self.precisions):
            raise Refusal("`granularity` is for int8, and nothing here is", "Remove it.")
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
        return [precision for precision in PRECISIONS if precision in used]

    @property
    def known_backends(self) -> list[Backend]:
        """Without the user's own partitioners."""
        return backends.among(self.backends)

    @property
    def delegates(self) -> bool:
        """Whether it is meant to hand any operator to a delegate."""
        known = self.known_backends
        return len(known) < len(self.backends) or any(backend.delegate for backend in known)

    def backend_lacking(self, key: str) -> str | None:
        """The first of its backends that cannot honour this key of an export or a model."""
        return next((backend.name for backend in self.known_backends if key in backend.lacks), None)

    @property
    def ethos_u(self) -> npus.Npu | None:
        return npus.configured(self.npu, self.system_config, self.memory_mode) if self.npu else None

    @property
    def lowering(self) -> dict[str, Any]:
        """All that has a say in the .pte, but for the user's own files."""
        changed = self._changed
        request: dict[str, Any] = {
            # A partitioner of the user's goes by its name, since its path depends on where the manifest lies.
            "backend": "+".join(re.sub(r".*:(.*)", r"your \1", name) for name in self.backends),
            "precision": self.precision,
            "quantizes": bool(set(self.precisions) & set(QUANTIZED) or self.modules or self.operators),
            "calibrates": "int8" in self.precisions,
            **{key: changed[key] for key in ("granularity", "group_size", "weights", "bundle") if key in changed},
            **{key: [[*rule] for rule in changed[key].items()] for key in ("modules", "operators") if key in changed},
        }
        for backend in self.known_backends:
            request |= backend.request(self._options)
        return request

    @property
    def _options(self) -> Options:
        options = self._changed | {"precisions": self.precisions}
        if npu := self.ethos_u:
            options["npu"] = dataclasses.asdict(npu)
        return options
