"""From exported graphs to an ExecuTorch program.

Each backend of the host's table has a file of its name here, whose `LOWERING` is a subclass of `Lowering`. A step gets
only its own backends' files, and imports them after the fork, so that one warm container serves several backends.
"""

from __future__ import annotations

import gc
import importlib
from collections.abc import Callable, Mapping
from typing import Any

gc.disable()  # The imports make millions of objects that all stay. Scanning them is a third of a small export.

from orchestrator.guest import shortcuts

with shortcuts.quick_yaml():
    from executorch import exir

# All is imported before the model's folder joins the path, where a file of the user's could hide it.
import executorch.devtools.etrecord
import executorch.kernels.quantized  # noqa: F401 - Else quantize nodes outside a delegate have no out variant.
import torchao.quantization.pt2e.quantize_pt2e  # noqa: F401 - It defines the operators that quantize.
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer

from orchestrator.guest import protocol

shortcuts.install()

WEIGHTS = "model"  # The .ptd's name.

Load = Callable[[str, str], Any]  # From a file of the user's and a name in it, to what that names.


class Lowering:
    """Most backends define only `partitioner`. One with a pipeline of its own overrides `lower` instead."""

    halves_the_module = True
    """For fp16. Otherwise the backend takes the module in fp32, and converts by itself."""
    saves_outputs_on_ones = True
    """Firmware is checked on inputs of all ones. It costs two more calls of the model."""
    quantizes_for_the_cpu = True
    """With XNNPACK's quantizer, and ExecuTorch's kernels for tables. Any other gets the graph as it is."""

    def __init__(self, request: Mapping[str, Any]) -> None:
        self.request = request
        self.is_fp16 = request["precision"] == "fp16"
        self.per_channel = request.get("granularity") != "per-tensor"
        # Only what was asked for, so that a revision need not know the rest.
        self.edge_options: dict[str, Any] = {}
        self.program_options: dict[str, Any] = {}
        self._planning: dict[str, Any] = {}
        self.on_edge: Callable[[Any], None] = lambda edge: None  # It sees the program once the delegates have theirs.

    def partitioner(self) -> Any:
        """ExecuTorch's partitioner for this backend."""
        return None

    def partitioners(self) -> list[Any]:
        """In order. The portable kernels get what they leave."""
        if (partitioner := self.partitioner()) is None:
            raise protocol.Failure(
                f"{type(self).__name__} has no partitioner, so nothing would be delegated",
                f"Return one from `partitioner` in {type(self).__module__.replace('.', '/')}.py.",
            )
        return [partitioner]

    def customise(self, load: Load) -> None:
        """Takes in the user's passes and memory planner. Their files must be importable by now."""
        if passes := self.request.get("passes"):
            self.edge_options["transform_passes"] = [_made(load, maker, "__call__", "pass") for maker in passes]
        if planner := self.request.get("memory_planner"):
            planning = importlib.import_module("executorch.exir.memory_planning")
            if isinstance(planner, str):
                algorithm = getattr(planning, planner)
            else:
                algorithm = load(planner["file"], planner["name"])
            self._planning["memory_planning_algo"] = planning.MemoryPlanningAlgorithmSuite([algorithm])
        if self.request.get("weights") == "external":
            self.program_options["external_constants"] = lambda _: WEIGHTS

    def share_state(self) -> None:
        """Otherwise each method gets a copy of its own of every buffer that it writes."""
        self._planning["share_mutable_buffers"] = True

    def arrange(self, module: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """Puts the module and its inputs in the layout that the backend needs."""
        return inputs

    def quantizer(self, precision: str) -> Any:
        config = xnnpack_quantizer.get_symmetric_quantization_config(
            is_per_channel=self.per_channel, is_dynamic=precision == "int8-dynamic"
        )
        return xnnpack_quantizer.XNNPACKQuantizer().set_global(config)

    def lower(self, exported: Any) -> Any:
        """`exported` is an ExportedProgram, or several by their methods' names."""
        if self.request.get("weights") == "external":
            for method in exported.values() if isinstance(exported, dict) else [exported]:
                _send_weights_out(method)
        edge = exir.to_edge_transform_and_lower(
            exported,
            partitioner=self.partitioners(),
            # That check refuses much that the kernels run, such as complex numbers. The outputs are checked instead.
            compile_config=exir.EdgeCompileConfig(_check_ir_validity=False),
            generate_etrecord=True,
            **self.edge_options,
        )
        return self.to_executorch(edge)

    def to_executorch(self, edge: Any, **options: Any) -> Any:
        self.on_edge(edge)
        options |= self.program_options
        if self._planning:
            options["memory_planning_pass"] = exir.passes.MemoryPlanningPass(**self._planning)
        # A .pte keeps no first value of state unless told. Zeros need none, and a KV cache is a great many of them.
        if buffers := [name for method in edge.methods for name in _with_first_values(edge.exported_program(method))]:
            passes = importlib.import_module("executorch.exir.passes.init_mutable_pass")
            options["passes"] = [passes.InitializedMutableBufferPass(buffers)]
        return edge.to_executorch(exir.ExecutorchBackendConfig(**options)) if options else edge.to_executorch()


class _Chain(Lowering):
    """Several backends, or a partitioner of the user's. The first of ours chooses the quantizer."""

    def __init__(self, request: Mapping[str, Any]) -> None:
        super().__init__(request)
        self._ours = {name: _named(name, request) for name in request["delegates"] if isinstance(name, str)}
        self._partitioners: list[Any] = []
        self.halves_the_module = all(lowering.halves_the_module for lowering in self._ours.values())

    def customise(self, load: Load) -> None:
        for delegate in self.request["delegates"]:
            if isinstance(delegate, str):
                self._partitioners += self._ours[delegate].partitioners()
            else:
                self._partitioners.append(_made(load, delegate, "partition", "partitioner"))
        super().customise(load)

    def partitioners(self) -> list[Any]:
        return self._partitioners

    def quantizer(self, precision: str) -> Any:
        if self._ours:
            return next(iter(self._ours.values())).quantizer(precision)
        return super().quantizer(precision)


def lowering(request: Mapping[str, Any]) -> Lowering:
    """Afterwards all is imported. Call `customise` on it before `lower`."""
    chosen = _Chain(request) if "delegates" in request else _named(request["backend"], request)
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    return chosen


def _named(name: str, request: Mapping[str, Any]) -> Lowering:
    module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
    chosen: Lowering = module.LOWERING(request)
    return chosen


def _made(load: Load, function: Mapping[str, str], member: str, what: str) -> Any:
    made = load(function["file"], function["name"])()
    if not hasattr(made, member):
        raise protocol.Failure(
            f"{function['name']}() returned a {type(made).__name__}, which is no {what}",
            f"Name a {what}'s class, or a function that takes nothing and returns one.",
        )
    return made


def _with_first_values(program: Any) -> list[str]:
    """The inputs of a lowered method that are state, and that start from anything but zeros."""
    signature = program.graph_signature
    values = {**program.state_dict, **program.constants}
    written = set(signature.buffers_to_mutate.values())
    return [name for name, buffer in signature.inputs_to_buffers.items() if buffer in written and values[buffer].any()]


def _send_weights_out(exported: Any) -> None:
    """A delegate keeps its weights to itself, unless they are marked before it takes them."""
    signature = exported.graph_signature
    constants = {*signature.inputs_to_parameters, *signature.inputs_to_buffers}
    for node in exported.graph.nodes:
        if node.name in constants:
            node.meta["custom"] = {**node.meta.get("custom", {}), "delegate_constant_tag": WEIGHTS}
