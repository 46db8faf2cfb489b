"""Runs MLIA once for each check of the request, and keeps its report and Model Explorer's files."""

from __future__ import annotations

import importlib
import shutil
import subprocess
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.guest import protocol
else:
    import protocol


def advise(request: dict[str, Any]) -> dict[str, Any]:
    for index, arguments in enumerate(request["checks"]):
        command = ["mlia", "check", *arguments, "--noninteractive", "--output-dir", f"/tmp/{index}"]
        print("$", *command)
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
        print(done.stdout)
        # Its exit statuses are not documented, so only the report counts.
        if not (report := Path(f"/tmp/{index}/mlia-output/mlia-output.json")).is_file():
            said = [line.strip(" │") for line in done.stdout.splitlines() if any(map(str.isalpha, line))]
            raise protocol.Failure(f"MLIA wrote no report: {' '.join(said[-3:])[-400:]}")
        shutil.copyfile(report, protocol.OUT / f"mlia-{index}.json")
        if request.get("explore"):
            importlib.import_module("explore").write(arguments[0], report, report.with_name("model-explorer"))
        if (pages := report.with_name("model-explorer")).is_dir():
            shutil.copytree(pages, protocol.OUT / f"model-explorer-{index}")
        elif "--model-explorer" in arguments:
            raise protocol.Failure("MLIA wrote no files for Model Explorer")
    return {}


if __name__ == "__main__":
    protocol.serve(advise)
