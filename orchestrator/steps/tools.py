"""Runs that need no runner: Arm's tools, on the TOSA graphs that an export kept."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from orchestrator.errors import Failure
from orchestrator.graph.step import Job, Step
from orchestrator.manifest.npus import Npu
from orchestrator.manifest.presets import Platform
from orchestrator.pins.catalogue import Catalogue
from orchestrator.pins.requirements import Requirement
from orchestrator.steps import products
from orchestrator.steps.export import Exported
from orchestrator.steps.exporters import Exporter
from orchestrator.store.blobs import Blob, Blobs
from orchestrator.store.records import Record


@dataclass(frozen=True, kw_only=True, eq=False)
class Tool:
    """It stands where other cells have a runner's build. `kind` is its target's. Only MLIA has its own `image`."""

    kind: str
    exporter: Exporter
    npu: Npu | None
    image: Requirement | None = None
    route: None = None
    platform: Platform = field(default=Platform("no", "machine"))
    features_off: tuple[str, ...] = ()
    facets: Mapping[str, object] = field(default_factory=dict)

    @property
    def requirements(self) -> list[Requirement]:
        return [self.image] if self.image else []

    def job(self, model: Exported, blobs: Blobs, timeout: float, catalogue: Catalogue, label: str) -> Job:
        """Raises Failure if there is nothing to run it on."""
        kept = {name.removeprefix("compiler/"): blob.sha256 for name, blob in model.files.items()}
        inputs = {name: sha256 for name, sha256 in kept.items() if name.endswith(".tosa")}
        if not (count := len(inputs)):
            reasons = "; ".join(f"{each['name']}: {each['reason']}" for each in lowering(model, blobs)["on_cpu"][:3])
            raise Failure(
                f"nothing was delegated, so target '{self.kind}' has nothing to run. {reasons}",
                "Use other operators or shapes.",
            )
        request: dict[str, Any]
        if self.kind == "vela":
            guests, request = ["estimate.py"], {"delegates": count, "flags": lowering(model, blobs)["flags"]}
            inputs["model.pte"] = model.pte.sha256
        elif self.kind == "tosa-reference":
            guests, main = ["tosa_reference.py", "tensors.py"], dataclasses.asdict(model.program.main)
            cases = [case for case in model.cases if not case.follows_state]
            request = {"inputs": main["inputs"], "outputs": main["outputs"], "cases": len(cases)}
            inputs["graph.pt"] = kept["graph.pt"]
            for number, case in enumerate(cases):
                inputs |= {f"inputs/{number}/{index}.bin": blob.sha256 for index, blob in case.inputs.items()}
        else:
            assert self.npu and self.image
            flags = ["--target-profile", "/in/profile.toml", "--compatibility", "--performance", "--backend", "vela"]
            guests, request = ["advise.py"], {"checks": [[f"/in/{index}.tosa", *flags] for index in range(count)]}
            if self.image.image == "mlia-explorer":
                guests, request["explore"] = [*guests, "explore.py"], True
            inputs["profile.toml"] = catalogue.input_files.text(_profile(self.npu))
        step = Step(
            kind="run",
            image=(catalogue.recipe(self.image) if self.image else self.exporter.image(catalogue)).tag,
            command=("python3", f"/in/guest/{guests[0]}"),
            request=request,
            inputs=inputs | catalogue.input_files.guests(*guests),
        )
        return Job(step=step, label=label, commit=self.exporter.commit, timeout=timeout)


def written(record: Record) -> list[Mapping[int, Blob]]:
    """The reference model's outputs, for each case that it ran."""
    names = ["output", *(f"further-{number}" for number in range(record.declared["request"]["cases"] - 1))]
    return [products.numbered(record, f"{name}-#.bin") for name in names]


def lowering(model: Exported, blobs: Blobs) -> dict[str, Any]:
    """vela's `flags`, and the operators that stayed `on_cpu`."""
    blob = model.files.get("compiler/lowering.json")
    found: dict[str, Any] = json.loads(blobs.path(blob.sha256).read_bytes()) if blob else {"on_cpu": []}
    return found


def _profile(npu: Npu) -> str:
    """MLIA's own profiles lack some sizes, and have other memory modes."""
    return (
        f'profile_name = "{npu.name}"\ntarget_type = "ethos-{npu.family}"\n'
        f'[[components]]\ntype = "npu"\nfamily = "ethos-u"\nmodel = "{npu.family}"\nvariant = "{npu.macs}"\n'
        f'[config]\nmac = {npu.macs}\nsystem_config = "{npu.system_config}"\nmemory_mode = "{npu.memory_mode}"\n'
    )
