"""TOSA graphs, which Arm's Ethos-U and VGF backends compile further.

Under /out/compiler it leaves each delegate's TOSA graph, the lowered graph that calls them, and what stayed on the CPU.
"""

from __future__ import annotations

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from executorch import exir
from executorch.backends.arm import quantizer as quantizers
from executorch.exir.backend.utils import WhyNoPartitionReporter

from orchestrator.guest import protocol
from orchestrator.guest.backends import Lowering

KEPT = protocol.OUT / "compiler"
_DUMPS = Path("/tmp/arm")  # The .pte holds this path, so it never varies.


class TosaLowering(Lowering):
    quantizes_for_the_cpu = False

    def __init__(self, request: Mapping[str, Any]) -> None:
        super().__init__(request)
        self.profile = "TOSA-1.0+INT" if request["precision"] == "int8" else "TOSA-1.0+FP"
        self._spec, self._partitioner, self._quantizer = self.compiler()
        self._flags = list(self._spec.compiler_flags)
        self._spec.dump_intermediate_artifacts_to(str(_DUMPS))

    def compiler(self) -> tuple[Any, Any, Any]:
        """The compile spec, and the classes of the partitioner and the quantizer that take it."""
        from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
        from executorch.backends.arm.tosa.partitioner import TOSAPartitioner

        return TosaCompileSpec(self.profile), TOSAPartitioner, quantizers.TOSAQuantizer

    def partitioner(self) -> Any:
        return self._partitioner(self._spec)

    def quantizer(self, precision: str) -> Any:
        quantizer = self._quantizer(self._spec)
        quantizer.set_global(quantizers.get_symmetric_quantization_config(is_per_channel=self.per_channel))
        return quantizer

    def lower(self, exported: Any) -> Any:
        _DUMPS.mkdir()
        reasons = _record_rejections()
        edge = exir.to_edge_transform_and_lower(
            exported,
            partitioner=self.partitioners(),
            compile_config=exir.EdgeCompileConfig(_check_ir_validity=False),
            generate_etrecord=True,
            **self.edge_options,
        )
        self._keep(edge.exported_program(), reasons)
        # Firmware has the whole file in memory, so segments only add padding.
        return self.to_executorch(edge, extract_delegate_segments=False)

    def _keep(self, program: Any, reasons: dict[str, str]) -> None:
        KEPT.mkdir()
        graph = program.graph_module
        on_cpu = []
        delegates = list[str]()
        for node in graph.graph.nodes:
            if node.op == "get_attr" and hasattr(lowered := getattr(graph, node.target), "backend_id"):
                tags = (inner.meta.get("delegation_tag") for inner in lowered.original_module.graph.nodes)
                (dump,) = _DUMPS.glob(f"output_{next(filter(None, tags))}_*.tosa")
                shutil.copyfile(dump, KEPT / f"{len(delegates)}.tosa")
                delegates.append(node.name)
            elif node.op == "call_function" and hasattr(node.target, "_schema"):
                name = node.target._schema.name
                if "quantize" in name:
                    reason = "It converts values at the delegate's edge."
                else:
                    reason = reasons.get(node.name, "No reason was given.")
                on_cpu.append({"name": name, "reason": reason})
        (KEPT / "lowering.json").write_text(json.dumps({"flags": self._flags, "on_cpu": on_cpu}))
        torch.save(_portable(program, delegates), KEPT / "graph.pt")


def _record_rejections() -> dict[str, str]:
    """It fills with each node's name and the partitioner's reason, which otherwise goes only to the log."""
    reasons: dict[str, str] = {}
    report = WhyNoPartitionReporter.report_reject

    def record(reporter: Any, node: Any, reason: str) -> None:
        reasons.setdefault(node.name, " ".join(reason.split()))
        report(reporter, node, reason)

    WhyNoPartitionReporter.report_reject = record
    return reasons


def _portable(program: Any, delegates: list[str]) -> dict[str, Any]:
    """The lowered graph as plain data, for tosa_reference.py. A reference to a node is a set of its name."""
    signature = program.graph_signature
    constants = {**program.state_dict, **program.constants}
    nodes: list[tuple[Any, ...]] = []
    for node in program.graph.nodes:
        arguments, keywords = torch.fx.node.map_arg((node.args, node.kwargs), lambda source: {source.name})
        if node.op == "call_function" and "call_delegate" in str(node.target):
            # A graph takes and gives each tensor in the order that it has in memory.
            results = [(list(value.shape), value.dim_order()) for value in node.meta["val"]]
            orders = [source.meta["val"].dim_order() for source in node.args[1:]]
            nodes.append(
                (node.name, delegates.index(node.args[0].name), arguments[1:], {"results": results, "orders": orders})
            )
        elif node.op in ("call_function", "output"):
            schema = getattr(node.target, "_schema", None)
            name = (
                f"{schema.name}.{schema.overload_name or 'default'}"
                if schema
                else getattr(node.target, "__name__", "output")
            )
            nodes.append((node.name, name, arguments, keywords))
    return {
        "nodes": [(name, target, _plain(arguments), _plain(keywords)) for name, target, arguments, keywords in nodes],
        "constants": {spec.arg.name: constants[spec.target] for spec in signature.input_specs if spec.target},
        "inputs": [spec.arg.name for spec in signature.input_specs if not spec.target],
        "outputs": len(signature.user_outputs),
    }


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [*map(_plain, value)] if isinstance(value, list | tuple) else value


LOWERING = TosaLowering
