"""For an export that nothing here can run, such as one for Core ML."""

from __future__ import annotations

from orchestrator.targets.target import Target


class ExportOnly(Target):
    kind = "export"
    needs = "nothing"
