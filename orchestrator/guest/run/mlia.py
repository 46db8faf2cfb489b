"""Runs MLIA once for each check of the request, and keeps its report and Model Explorer's files."""

from __future__ import annotations

import dataclasses
import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

from orchestrator.guest import protocol

_COLOURS = [{"stop": 0, "bgColor": "white"}, {"stop": 1, "bgColor": "red"}]


def advise(request: dict[str, Any]) -> dict[str, Any]:
    for index, arguments in enumerate(request["checks"]):
        command = ["mlia", "check", *arguments, "--noninteractive", "--output-dir", f"/tmp/{index}"]
        print("$", *command)
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
        print(done.stdout)
        # Its exit statuses are not documented, so only the report counts.
        if not (report := Path(f"/tmp/{index}/mlia-output/mlia-output.json")).is_file():
            lines = [line.strip(" │") for line in done.stdout.splitlines() if any(map(str.isalpha, line))]
            raise protocol.Failure(f"MLIA wrote no report: {' '.join(lines[-3:])[-400:]}")
        shutil.copyfile(report, protocol.OUT / f"mlia-{index}.json")
        if request.get("explore"):
            _write_model_explorer_files(arguments[0], report, report.with_name("model-explorer"))
        if (pages := report.with_name("model-explorer")).is_dir():
            shutil.copytree(pages, protocol.OUT / f"model-explorer-{index}")
        elif "--model-explorer" in arguments:
            raise protocol.Failure("MLIA wrote no files for Model Explorer")
    return {}


def _write_model_explorer_files(model: str, report: Path, folder: Path) -> None:
    """A TOSA graph, and MLIA's cycles as node data to lay over it."""
    from tosa_adapter_model_explorer.main import TosaFlatbufferAdapter  # Only one of MLIA's images has it.

    graphs = [dataclasses.asdict(graph) for graph in TosaFlatbufferAdapter().convert(model, {})["graphs"]]
    results = {result["kind"]: result for result in json.loads(report.read_bytes())["results"]}
    # Only the first result names a layer, by the tensor that it ends in. Both list the layers in one order.
    layers = zip(results["compatibility"]["entities"], results["performance"]["breakdowns"], strict=True)
    cycles = {
        layer["name"]: metric["value"]
        for layer, part in layers
        for metric in part["metrics"]
        if metric["name"] == "op_cycles"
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


if __name__ == "__main__":
    protocol.serve(advise)
