"""Writes Model Explorer's files for a TOSA graph: the graph, and MLIA's cycles as node data to lay over it."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path

from tosa_adapter_model_explorer.main import TosaFlatbufferAdapter

_COLOURS = [{"stop": 0, "bgColor": "white"}, {"stop": 1, "bgColor": "red"}]


def write(model: str, report: Path, folder: Path) -> None:
    graphs = [dataclasses.asdict(each) for each in TosaFlatbufferAdapter().convert(model, {})["graphs"]]
    results = {each["kind"]: each for each in json.loads(report.read_bytes())["results"]}
    # Only the first result names a layer, by the tensor that it ends in. Both list the layers in one order.
    layers = zip(results["compatibility"]["entities"], results["performance"]["breakdowns"], strict=True)
    cycles = {
        layer["name"]: each["value"]
        for layer, part in layers
        for each in part["metrics"]
        if each["name"] == "op_cycles"
    }
    data = {}
    for graph in graphs:
        tensors = {
            edge["sourceNodeOutputId"]: edge["sourceNodeId"]
            for node in graph["nodes"]
            for edge in node["incomingEdges"]
        }
        values = {node: {"value": cycles[tensor]} for tensor, node in tensors.items() if tensor in cycles}
        data[graph["id"]] = {"results": values, "gradient": _COLOURS}
    folder.mkdir()
    (folder / "graph.json").write_text(json.dumps({"label": Path(model).name, "graphs": graphs}))
    (folder / "estimated_cycles.json").write_text(json.dumps(data))
