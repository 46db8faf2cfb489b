"""Stands in for MLIA with its plug-in for measured runs. The method's name chooses what it finds."""

import argparse
import importlib.util
import json
import sys
from pathlib import Path


def main():
    assert sys.version_info[:2] == (3, 12)
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("command", choices=["check"])
    parser.add_argument("model", type=Path)
    parser.add_argument("--profiling-data", type=Path, required=True)
    parser.add_argument("--target-profile", choices=["neural-technology"], required=True)
    parser.add_argument("--neural-technology-profiling-data.etrecord-method", dest="method", default="forward")
    parser.add_argument("--companion-model", type=Path)
    parser.add_argument("--model-explorer", choices=["files"])
    parser.add_argument("--output-dir", type=Path, required=True)
    for flag in ("--performance", "--noninteractive", "--i-agree-to-the-contained-eula"):
        parser.add_argument(flag, action="store_true")
    given = parser.parse_args()
    assert given.model.read_bytes().startswith(b"PK") and given.profiling_data.read_bytes()[8:12] == b"ED00"

    result = {
        "kind": "performance",
        "status": "partial" if given.method == "partial" else "ok",
        "mode": "predicted" if given.method == "predicted" else "measured",
        "producer": "neural-technology-profiling-data",
        "warnings": [f"Timings of {given.method} are shared" + " with its companion" * bool(given.companion_model)],
        "metrics": [
            {"name": "inference_time", "value": 1.5, "unit": "ms"},
            {"name": "gpu_cycles", "unit": "cycles", "availability": "unavailable", "reason": "no counters"},
        ],
        "entities": [{"id": "e1", "kind": "operator", "name": "conv"}],
        "breakdowns": [{"entity_id": "e1", "metrics": [{"name": "time", "value": 1.0, "unit": "ms"}]}],
    }
    (folder := given.output_dir / "mlia-output").mkdir(parents=True)
    (folder / "mlia-output.json").write_text(json.dumps({"schema_version": "1.3.0", "results": [result]}))
    if given.model_explorer:
        assert importlib.util.find_spec("etrecord_adapter"), "install mlia-model-explorer[executorch]"
        (folder / "model-explorer/bundle").mkdir(parents=True)
        (folder / "model-explorer/bundle/index.html").write_text("<html>")
