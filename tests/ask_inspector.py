"""Runs inside the export image. Writes what ExecuTorch's Inspector reads from each trace's last inference."""

import json
from pathlib import Path

from executorch.devtools import Inspector

for trace in Path("/in").glob("*.etdp"):
    (block,) = [each for each in Inspector(etdump_path=str(trace)).event_blocks if each.name == "Execute"]
    events = [
        {"name": each.name, "delegated": bool(each.is_delegated_op), "ms": each.perf_data.raw[-1]}
        for each in block.events
    ]
    Path("/out", f"{trace.stem}.json").write_text(json.dumps(events))
