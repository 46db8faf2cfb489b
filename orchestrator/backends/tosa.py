"""TOSA graphs. Arm's other backends derive from this one, and share its export image."""

from __future__ import annotations

from orchestrator.backends.backend import Backend


class Tosa(Backend):
    name = "tosa"
    precisions: tuple[str, ...] = ("fp32", "int8")
    lacks: tuple[str, ...] = ("modules", "operators", "methods", "dynamic", "weights")
    not_in_a_list = "Give it its own export."
    delegate: str | None = "TOSABackend"
    tools = (("vela", "ethos-u-vela"), ("tosa-tools", "tosa-tools"))
    # What tosa-tools needs. Before 5.1.0, vela asks for another.
    tool_dependencies = (("flatbuffers", "25.2.10"),)
    tool_imports = ("ethosu.vela.vela", "tosa_reference_model", "executorch.backends.arm.ethosu")
    preload = ("executorch.backends.arm.quantizer", "executorch.backends.arm.tosa.partitioner")
