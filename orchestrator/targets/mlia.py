"""MLIA's advice on an Ethos-U export, with vela's estimate of its cycles."""

from __future__ import annotations

import dataclasses
from typing import Any

from orchestrator.formats import mlia
from orchestrator.graph.node import Inputs
from orchestrator.manifest.npus import Npu
from orchestrator.pins import requirements
from orchestrator.pins.requirements import Requirement
from orchestrator.results import CellResult
from orchestrator.steps import exporters, products
from orchestrator.steps.export import Exported, ExportNode
from orchestrator.targets.target import Observations, Setup
from orchestrator.targets.tosa_tool import ToolCall, TosaTool, estimated_cycles


class Mlia(TosaTool):
    kind = "mlia"
    keys = ("explorer",)
    limit = "MLIA estimates the NPU's cycles alone, with vela. Nothing ran, so the outputs are unchecked."

    def image(self, setup: Setup, export: ExportNode) -> Requirement:
        """With the export's own vela."""
        wheel = exporters.WHEELS["vela"]
        vela = requirements.Python(tools=((wheel, export.exporter.requirement.pins[wheel]),))
        image = vela.added_to(requirements.image("mlia", setup.host))
        return requirements.layer("mlia-explorer", image) if setup.experiment.target.explorer else image

    def call(self, setup: Setup, model: Exported, graphs: int, inputs: Inputs) -> ToolCall:
        assert setup.npu
        flags = ["--target-profile", "/in/profile.toml", "--compatibility", "--performance", "--backend", "vela"]
        request: dict[str, Any] = {"checks": [[f"/in/{index}.tosa", *flags] for index in range(graphs)]}
        if setup.experiment.target.explorer:
            request["explore"] = True
        profile = inputs.catalogue.input_files.text(_profile(setup.npu))
        return ToolCall(guest="run/mlia.py", request=request, inputs={"profile.toml": profile})

    def measure(self, result: CellResult, ran: Observations) -> CellResult:
        reports = sorted(products.numbered(ran.runs[0].files, "mlia-#.json").items())
        advice = tuple(found for _, blob in reports for found in mlia.read(ran.blobs.path(blob.sha256).read_bytes()))
        mlia.require(advice, ("ok", "partial"))
        totals = [
            metric.value or 0
            for found in advice
            for metric in found.metrics
            if found.kind == "estimated" and metric.name == "total_cycles" and metric.of is None
        ]
        cost = estimated_cycles(sum(totals), ran) if totals and all(totals) else None
        return dataclasses.replace(result, advice=advice, cost=cost)


def _profile(npu: Npu) -> str:
    """MLIA's own profiles lack some sizes, and have other memory modes."""
    return (
        f'profile_name = "{npu.name}"\ntarget_type = "ethos-{npu.family}"\n'
        f'[[components]]\ntype = "npu"\nfamily = "ethos-u"\nmodel = "{npu.family}"\nvariant = "{npu.macs}"\n'
        f'[config]\nmac = {npu.macs}\nsystem_config = "{npu.system_config}"\nmemory_mode = "{npu.memory_mode}"\n'
    )
