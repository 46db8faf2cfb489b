"""From exported graphs to an ExecuTorch program."""

from __future__ import annotations

import gc
import importlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

gc.disable()  # The imports make millions of objects that all stay. Scanning them is a third of a small export.

# All is imported before the model's folder joins the path, where a file of the user's could stand in for it.
import executorch.devtools.etrecord
import executorch.kernels.quantized  # noqa: F401 - Else quantize nodes outside a delegate have no out variant.
import torchao.quantization.pt2e.quantize_pt2e  # noqa: F401 - It defines the operators that quantize.
from executorch import exir
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack

if TYPE_CHECKING:
    from orchestrator.guest import protocol, state
else:
    import protocol
    import state

WEIGHTS = "model"  # The .ptd's name.
_ARMS = ("ethos-u", "tosa", "vgf", "cortex-m")
_VENDORS = ("coreml", "mps", "vulkan")
Load = Callable[[str, str], Any]  # From a file of the user's and a name in it, to what that names.


class Backend:
    """The request's partitioners in order, and the portable kernels for what they leave."""

    def __init__(self, request: Mapping[str, Any]) -> None:
        self.request = request
        self.per_channel = request.get("granularity") != "per-tensor"
        # Only what was asked for, so that a revision need not know the rest.
        self.edge_options: dict[str, Any] = {}
        self.program_options: dict[str, Any] = {}
        self._planning: dict[str, Any] = {}
        self.partitioners: list[Any] = []
        self._delegates = request.get("delegates") or [request["backend"]]
        self._vendors = {
            name: importlib.import_module("lowering_vendors").PARTITIONERS[name](request["precision"] == "fp16")
            for name in _VENDORS
            if name in self._delegates
        }
        # Whether fp16 is the module's own type. The others convert by themselves.
        self.halves = not self._vendors

    def customise(self, load: Load) -> None:
        """Takes in the user's partitioners, passes and memory planner. Their files must be importable by now."""
        for each in self._delegates:
            if isinstance(each, Mapping):
                self.partitioners.append(_made(load, each, "partition", "partitioner"))
            elif each == "xnnpack":
                self.partitioners.append(XnnpackPartitioner())
            elif each in self._vendors:
                self.partitioners.append(self._vendors[each])
        if passes := self.request.get("passes"):
            self.edge_options["transform_passes"] = [_made(load, each, "__call__", "pass") for each in passes]
        if planner := self.request.get("memory_planner"):
            planning = importlib.import_module("executorch.exir.memory_planning")
            algorithm = (
                getattr(planning, planner) if isinstance(planner, str) else load(planner["file"], planner["name"])
            )
            self._planning["memory_planning_algo"] = planning.MemoryPlanningAlgorithmSuite([algorithm])
        if self.request.get("weights") == "external":
            self.program_options["external_constants"] = lambda _: WEIGHTS

    def share_state(self) -> None:
        """Otherwise each method gets a copy of its own of every buffer that it writes."""
        self._planning["share_mutable_buffers"] = True

    def arrange(self, module: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """Puts the module and its inputs in the layout that the backend wants."""
        return inputs

    def quantizer(self, precision: str) -> Any:
        config = xnnpack.get_symmetric_quantization_config(
            is_per_channel=self.per_channel, is_dynamic=precision == "int8-dynamic"
        )
        return xnnpack.XNNPACKQuantizer().set_global(config)

    def lower(self, exported: Any) -> Any:
        """`exported` is an ExportedProgram, or several by their methods' names."""
        if self.request.get("weights") == "external":
            for each in exported.values() if isinstance(exported, dict) else [exported]:
                _send_weights_out(each)
        edge = exir.to_edge_transform_and_lower(
            exported, partitioner=self.partitioners, generate_etrecord=True, **self.edge_options
        )
        return self.to_executorch(edge)

    def to_executorch(self, edge: Any, **options: Any) -> Any:
        options |= self.program_options
        if self._planning:
            options["memory_planning_pass"] = exir.passes.MemoryPlanningPass(**self._planning)
        # A .pte keeps no first value of state unless told. Zeros need none, and a KV cache is a great many of them.
        if buffers := [
            name for method in edge.methods for name in state.with_first_values(edge.exported_program(method))
        ]:
            passes = importlib.import_module("executorch.exir.passes.init_mutable_pass")
            options["passes"] = [passes.InitializedMutableBufferPass(buffers)]
        return edge.to_executorch(exir.ExecutorchBackendConfig(**options)) if options else edge.to_executorch()


def _made(load: Load, function: Mapping[str, str], member: str, what: str) -> Any:
    made = load(function["file"], function["name"])()
    if not hasattr(made, member):
        raise protocol.Failure(
            f"{function['name']}() returned a {type(made).__name__}, which is no {what}",
            f"Name a {what}'s class, or a function that takes nothing and returns one.",
        )
    return made


def _send_weights_out(exported: Any) -> None:
    """A delegate keeps its weights to itself, unless they are marked before it takes them."""
    signature = exported.graph_signature
    constants = {*signature.inputs_to_parameters, *signature.inputs_to_buffers}
    for node in exported.graph.nodes:
        if node.name in constants:
            node.meta["custom"] = {**node.meta.get("custom", {}), "delegate_constant_tag": WEIGHTS}


def backend(request: Mapping[str, Any]) -> Backend:
    """Afterwards all is imported. Call `customise` on it before `lower`."""
    chosen: Backend
    if request["backend"] in _ARMS:
        chosen = importlib.import_module("lowering_arm").backend(request)
    elif request["backend"] == "qnn":
        chosen = importlib.import_module("lowering_qnn").Qualcomm(request)
    else:
        chosen = Backend(request)
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    return chosen
