"""Estimates, for every layer and scheme at once, the error that quantizing only that layer would cause in the outputs.

The model runs in floats, and each layer also works out what each scheme would change in its own result. To first order,
that change moves the outputs by the gradient times the change. So one backward pass from a random direction of the
outputs serves all layers, and the mean square over several directions is the outputs' squared error.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import torch
from torchao.quantization.pt2e import ObserverBase

from orchestrator.guest import backends, tensors
from orchestrator.guest.export import cases, failures, nodes, quantizing, rewriting, score, state, tracing, user_code

_LINEAR = "aten::linear"
_LOOKUP = "aten::embedding"
_STATIC = ("int8", "int8-per-tensor")
_ARITHMETIC = ("add", "mul", "cat")
_LEAST_INT8_SCALE = 2**-12  # As in the quantizer's observers.
_SAMPLES = (4, 16)
_DIRECTIONS = (4, 32)  # For each sample.
_MULTIPLICATIONS = 2**32  # What one sample's directions may cost together.
_CALIBRATED_CALLS = 16
_MOST_NOISE = 1e3
_CURVE = [4.0**-step for step in range(13, -1, -1)]
_DRAWS = 3


@dataclass(eq=False)
class _Layer:
    """`schemes` are those that apply to all its nodes. `weights` are their shapes, by name."""

    key: str
    name: str
    operator: str
    schemes: list[str]
    weights: dict[str, Sequence[int]] = field(default_factory=dict)
    work: int = 0
    noise: dict[str, float] = field(default_factory=lambda: defaultdict(float))


def rank(
    request: Mapping[str, Any], method: cases.Method, shared: set[str], backend: backends.Lowering
) -> dict[str, Any]:
    """`method` has the cases and the calibration of a static int8 export. `shared` are the buffers that are written."""
    method.example = method.shapes.to_trace(method.example)
    exported = tracing.traced(method, shared)
    with failures.stage("calibrating"):
        graph = functools.partial(tracing.rewritten, exported, is_quantized=False, for_a_quantizer=True)
        return _ranked(request, method, graph, backend)


def _ranked(
    request: Mapping[str, Any], method: cases.Method, graph: Callable[[], rewriting.Graph], backend: backends.Lowering
) -> dict[str, Any]:
    """`graph` makes a fresh copy of the method's."""
    groups = request["group_sizes"]
    calibration = [call.inputs for run in method.calibration for call in run if call.method is method]
    calibration = calibration[:: math.ceil(len(calibration) / _CALIBRATED_CALLS)]
    static = quantizing.Plan({"precision": "int8"}, backend, method.module)
    observed = static.observed(graph().finished(), calibration)
    dynamic = quantizing.Plan(request["dynamic"], backend, method.module)
    balanced = graph()
    multipliers = _balance(balanced, dynamic, method)
    layers = _layers(observed, _taken_by(dynamic, balanced, calibration), groups)
    with state.kept(method.module), torch.no_grad():
        for inputs in calibration:
            observed(*tensors.copied(inputs))

    samples = [case for case in method.cases if case.is_scored] or method.cases[:1]
    choosing = score.halves(samples)[0]
    count = _clamped(method.affordable_sets, _SAMPLES)
    looked_at = choosing[:: math.ceil(len(choosing) / count)]
    simulation = _Simulation(observed, layers, multipliers)
    for case in looked_at:
        simulation.add_noise(case.inputs, 1 / len(looked_at))

    unique = list(dict.fromkeys(layers.values()))
    owned = {name for layer in unique for name in layer.weights}
    others = {node.target for node in observed.graph.nodes if node.op == "get_attr" and node.users} - owned
    constants = [simulation.fetch_attr(name) for name in others]
    metric = user_code.function(request["metric"]["file"], request["metric"]["name"])
    return {
        "layers": [_account(layer, groups) for layer in unique],
        "other_size": sum(constant.nbytes for constant in constants if isinstance(constant, torch.Tensor)),
        **_scores(metric, samples, choosing),
    }


def _clamped(value: int, bounds: tuple[int, int]) -> int:
    return min(max(value, bounds[0]), bounds[1])


def _is_observed(node: Any) -> bool:
    return bool(getattr(node.meta.get("quantization_annotation"), "input_qspec_map", None))


def _unobserved(node: Any) -> Any:
    while node.op == "call_module":
        node = node.args[0]
    return node


def _balance(graph: rewriting.Graph, plan: quantizing.Plan, method: cases.Method) -> dict[str, Any]:
    """By the name of each layer's node that this changes: what its input is multiplied by."""
    sources = {layer: layer.args[0] for layer in graph.calls(torch.ops.aten.linear.default)}
    plan.balance(graph, method)
    changed = [layer for layer, source in sources.items() if layer.args[0] is not source]
    return {layer.name: graph.value(layer.args[0].args[1]) for layer in changed}


def _taken_by(plan: quantizing.Plan, graph: rewriting.Graph, calibration: Sequence[tensors.Inputs]) -> set[str]:
    """The names of the layers' and the tables' nodes."""
    lookups = graph.calls(torch.ops.aten.embedding.default)
    plan.tables(graph)
    tables = {lookup.name for lookup in lookups if nodes.operator(lookup) != _LOOKUP}
    observed = plan.observed(graph.finished(), calibration)
    return tables | {node.name for node in observed.graph.nodes if _is_observed(node)}


def _layers(observed: Any, dynamic: set[str], groups: Sequence[int]) -> dict[Any, _Layer]:
    """By node."""
    named: dict[tuple[str, str], _Layer] = {}
    layers = {}
    for node in observed.graph.nodes:
        operator = nodes.operator(node) or ""
        kind = operator.rpartition("::")[2].rstrip("_")
        is_a_table = operator == _LOOKUP and node.name in dynamic
        schemes = list(_STATIC) if _is_observed(node) or is_a_table else []
        if kind in _ARITHMETIC and schemes:
            layers[node] = named.setdefault(("operators", kind), _Layer("operators", kind, operator, schemes))
        if not (is_a_table or operator.startswith(rewriting.LAYERS)):
            continue
        if (weight := _unobserved(node.args[0 if is_a_table else 1])).op != "get_attr":
            continue
        shape = attrgetter(weight.target)(observed).shape
        if node.name in dynamic:
            schemes.append("int8-dynamic")
        if operator in (_LINEAR, _LOOKUP):
            schemes += [f"int4-g{group}" for group in groups if shape[1] % group == 0]
        name = nodes.module(node)
        layer = named.setdefault(("modules", name), _Layer("modules", name, operator, schemes))
        layer.schemes = [scheme for scheme in layer.schemes if scheme in schemes]
        layer.weights[weight.target] = shape
        layers[node] = layer
    return layers


def _account(layer: _Layer, groups: Sequence[int]) -> dict[str, Any]:
    """An export in int4 gives a table 8 bits, and is refused if its groups do not fit a linear layer."""
    values = sum(map(math.prod, layer.weights.values()))
    channels = sum(shape[0] for shape in layer.weights.values())
    is_a_table = layer.operator == _LOOKUP
    sizes = {"fp32": 4 * values} | dict.fromkeys((*_STATIC, "int8-dynamic"), values + 4 * channels)
    if not is_a_table:
        sizes["int8-per-tensor"] = values
    defaults = {scheme: scheme if scheme in layer.schemes else "fp32" for scheme in sizes}
    for group in groups:
        scheme = f"int4-g{group}"
        sizes[scheme] = values // 2 + (4 if is_a_table else 2) * values // group
        if layer.operator != _LINEAR:
            defaults[scheme] = defaults["int8-dynamic"] if is_a_table else "fp32"
        elif scheme in layer.schemes:
            defaults[scheme] = scheme
    effects = {scheme: {"noise": layer.noise[scheme], "size": sizes[scheme]} for scheme in ("fp32", *layer.schemes)}
    return {"key": layer.key, "name": layer.name, "work": layer.work, "effects": effects, "defaults": defaults}


class _Simulation(torch.fx.Interpreter):  # type: ignore[misc]
    """Runs a calibrated graph in floats. Each layer adds its schemes' errors times a gate of zeros, whose gradient is
    then how far each error would move the outputs."""

    def __init__(self, observed: Any, layers: Mapping[Any, _Layer], multipliers: Mapping[str, Any]) -> None:
        super().__init__(observed)
        self._layers = layers
        self._multipliers = multipliers
        self._buffers = dict(observed.named_buffers())
        self._scales: dict[Any, tuple[Any, Any]] = {}
        self._gates: dict[_Layer, Any] = {}
        self._own_noise: dict[_Layer, Any] = {}

    def add_noise(self, inputs: tensors.Inputs, share: float) -> None:
        """Where no gradient reaches a layer, as before an argmax, the noise in its own result is used."""
        try:
            with torch.enable_grad():
                moved = self._squared_moves(self._outputs(inputs))
        except RuntimeError:  # An operator of the user's may have no derivative.
            with torch.no_grad():
                self._outputs(inputs)
            moved = {}
        for layer, own in self._own_noise.items():
            noises = moved.get(layer, own).nan_to_num(_MOST_NOISE).clamp(max=_MOST_NOISE)
            for scheme, noise in zip(layer.schemes, noises.tolist(), strict=True):
                layer.noise[scheme] += share * noise

    def _outputs(self, inputs: tensors.Inputs) -> list[Any]:
        self._gates = {}
        self._own_noise = {}
        for layer in self._layers.values():
            layer.work = 0
        outputs = self.run(*tensors.leaves(tensors.copied(inputs)), enable_io_processing=False)
        return [output for output in tensors.leaves(outputs) if getattr(output, "requires_grad", False)]

    def _squared_moves(self, outputs: Sequence[Any]) -> dict[_Layer, Any]:
        """Each output counts alike, whatever its scale."""
        if not outputs:
            return {}
        work = sum(layer.work for layer in self._gates)
        count = _clamped(_MULTIPLICATIONS // max(work, 1), _DIRECTIONS)
        sizes = [(_ordinary(output).square().sum() * len(outputs)).sqrt().clamp(min=1e-20) for output in outputs]
        moved: dict[_Layer, Any] = {}
        for _ in range(count):
            directions = [torch.randn_like(output) / size for output, size in zip(outputs, sizes, strict=True)]
            gates = list(self._gates.values())
            gradients = torch.autograd.grad(outputs, gates, directions, retain_graph=True, allow_unused=True)
            for layer, gradient in zip(self._gates, gradients, strict=True):
                if gradient is not None:
                    moved[layer] = moved.get(layer, 0) + gradient.square() / count
        return moved

    def run_node(self, node: Any) -> Any:
        if self._observer(node):
            return self.env[node.args[0]]
        if node.op == "get_attr" and node.target in self._buffers:  # Each call starts from fresh state.
            return self._buffers[node.target].clone()
        layer = self._layers.get(node)
        if not (layer and layer.schemes):
            return super().run_node(node)
        with torch.no_grad():
            rounded = torch.stack(list(self._rounded_results(node, layer.schemes)))
        exact = super().run_node(node)
        errors = (rounded - exact.detach()).nan_to_num()
        own = errors.flatten(1).square().sum(1) if exact.dim() else errors.square()
        self._own_noise[layer] = self._own_noise.get(layer, 0) + own / _ordinary(exact).square().sum().clamp(min=1e-20)
        multiplies = (nodes.operator(node) or "").startswith(rewriting.LAYERS)
        layer.work += exact.numel() * (self.env[node.args[1]][0].numel() if multiplies else 1)
        gate = self._gates.setdefault(layer, torch.zeros(len(layer.schemes), dtype=errors.dtype, requires_grad=True))
        # The graph's views rely on the layout that the operator gave its result.
        return exact.clone().add_(torch.tensordot(gate, errors, 1))

    def _rounded_results(self, node: Any, schemes: Sequence[str]) -> Iterator[Any]:
        operator = nodes.operator(node) or ""
        if operator == _LOOKUP:
            rows = super().run_node(node)
            yield from (
                _in_groups(rows, scheme, 7) if "int4" in scheme else _symmetric(rows, 127) for scheme in schemes
            )
            return
        if not operator.startswith(rewriting.LAYERS):
            arguments = torch.fx.node.map_arg(node.args, lambda source: self._rounded(source, self.env[source]))
            result = node.target(*tensors.copied(arguments), **self.fetch_args_kwargs_from_env(node)[1])
            yield from [self._rounded_output(node, result)] * len(schemes)
            return
        (values, weight, *rest), options = self.fetch_args_kwargs_from_env(node)
        channels = weight.transpose(0, 1) if "transpose" in operator else weight
        per_channel = _symmetric(channels.flatten(1), 127, _LEAST_INT8_SCALE).reshape(channels.shape)
        per_channel = per_channel.transpose(0, 1) if "transpose" in operator else per_channel
        static = self._rounded(node.args[0], values)
        dynamic = _asymmetric(values if operator == _LINEAR else values.flatten(1)).reshape(values.shape)
        for scheme in schemes:
            rounded = per_channel
            if scheme == "int8-per-tensor":
                rounded = _symmetric(weight.flatten(), 127, _LEAST_INT8_SCALE).reshape(weight.shape)
            elif scheme.startswith("int4"):
                rounded = _in_groups(weight, scheme, 7.5)
            if scheme in _STATIC:
                yield self._rounded_output(node, node.target(static, rounded, *rest, **options))
            elif scheme == "int8-dynamic" and (by := self._multipliers.get(node.name)) is not None:
                rounded = _symmetric(weight / by, 127, _LEAST_INT8_SCALE)
                yield node.target(_asymmetric(values * by), rounded, *rest, **options)
            else:
                yield node.target(dynamic, rounded, *rest, **options)

    def _rounded_output(self, node: Any, result: Any) -> Any:
        """Where an activation is fused with the operator, it is the activation's result that is rounded."""
        user = next(iter(node.users), node)
        if self._observer(user):
            return self._rounded(user, result)
        if (nodes.operator(user) or "").startswith(("aten::relu", "aten::hardtanh")) and user.users:
            active = user.target(result.clone(), *user.args[1:])
            return result + self._rounded(next(iter(user.users)), active) - active
        return result

    def _observer(self, node: Any) -> Any:
        found = self.fetch_attr(node.target) if node.op == "call_module" else None
        return found if isinstance(found, ObserverBase) else None

    def _rounded(self, node: Any, values: Any) -> Any:
        """As static int8 holds them, if `node` is an observer."""
        if not (observer := self._observer(node)) or not torch.is_floating_point(torch.as_tensor(values)):
            return values
        if observer not in self._scales:
            self._scales[observer] = observer.calculate_qparams()
        scale, zero = (parameter.item() for parameter in self._scales[observer])
        return (values / scale).round().clamp(observer.quant_min - zero, observer.quant_max - zero) * scale


def _ordinary(values: Any) -> Any:
    """Without the masked ones, which stand for minus infinity."""
    return values.detach().float().nan_to_num(0, 0, 0).where(values > -1e9, 0)


def _symmetric(rows: Any, steps: float, least_scale: float = 1e-12) -> Any:
    scale = (rows.abs().amax(-1, keepdim=True) / steps).clamp(min=least_scale)
    return (rows / scale).round_().clamp_(-math.ceil(steps), math.floor(steps)).mul_(scale)


def _in_groups(weight: Any, scheme: str, steps: float) -> Any:
    group = int(scheme.removeprefix("int4-g"))
    return _symmetric(weight.reshape(-1, group), steps).reshape(weight.shape)


def _asymmetric(rows: Any) -> Any:
    span = rows.amax(-1, keepdim=True).clamp(min=0) - rows.amin(-1, keepdim=True).clamp(max=0)
    scale = (span / 255).clamp(min=1e-12)
    return (rows / scale).round_().mul_(scale)


def _scores(
    metric: Callable[..., Any], samples: Sequence[cases.Case], choosing: Sequence[cases.Case]
) -> dict[str, Any]:
    """The eager model's score, and how it falls as random errors grow."""

    def scored(chosen: Sequence[cases.Case], noise: float) -> float:
        def outputs(case: cases.Case, noise: float) -> Any:
            found = [_disturbed(torch.tensor(output), noise) for output in case.reference if output is not None]
            return found[0] if len(found) == 1 else tuple(found)

        expected = [outputs(case, 0) if case.label is None else case.label for case in chosen]
        return float(metric([outputs(case, noise) for case in chosen], expected))

    eager = math.nan
    curve: list[tuple[float, float]] = []
    # A metric may divide by an error of zero, or refuse nonsense. If it is at fault, the first export's score says so.
    with suppress(Exception):
        eager = scored(samples, 0)
    with suppress(Exception):
        ease = scored(choosing, 0) - eager if samples[0].label is not None else 0
        for noise in _CURVE:
            value = sum(scored(choosing, noise) for _ in range(_DRAWS)) / _DRAWS - ease
            if not math.isfinite(value):
                break
            curve.append((noise, min(value, curve[-1][1]) if curve else value))
    return {"eager": eager if math.isfinite(eager) else None, "curve": curve}


def _disturbed(output: Any, noise: float) -> Any:
    if not (noise and output.is_floating_point()):
        return output
    return output + torch.randn_like(output) * (noise * _ordinary(output).square().mean()).sqrt()
