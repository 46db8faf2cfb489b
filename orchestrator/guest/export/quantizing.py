"""Quantizes a module as an export's request says, each layer at the precision that the rules give it."""

from __future__ import annotations

import difflib
import fnmatch
import functools
import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torchao import quantization as ao
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from orchestrator.guest import backends, protocol, shortcuts, tensors
from orchestrator.guest.export import balancing, cases, checked_inputs, exact, failures, nodes, rewriting

_OBSERVED = ("int8", "int8-dynamic")  # PT2E makes these. torchao's own weights make int4.
_SMALLEST_TABLE = 512  # Values. A smaller one saves nothing, and may be a bias of attention's scores.
_ACTIVATIONS = ("aten::relu", "aten::hardtanh")  # A delegate fuses these with the operator before them.
_ANNOTATION = "quantization_annotation"
_quantizers = importlib.import_module("torchao.quantization.pt2e.quantizer")

Rule = tuple[str, str]  # `modules` or `operators`, and an entry's key there.


class Plan:
    """A module's rule goes before an operator's, and a later rule before an earlier one.

    For each method, call `balance` and `quantized`, and `review` on the trace of the result. Then call `finish`.
    """

    def __init__(self, request: Mapping[str, Any], backend: backends.Lowering, module: Any) -> None:
        self._request = request
        self._backend = backend
        # They come as pairs, since their order matters.
        self._rules: dict[Rule, str] = {
            (kind, key): precision for kind in ("operators", "modules") for key, precision in request.get(kind, ())
        }
        self._matched: set[Rule] = set()
        self._applied: set[Rule | None] = set()
        self._operators: set[str] = set()
        self._left: dict[str, None] = {}
        self._broken: dict[Rule, str] = {}
        self._observes = [
            precision for precision in _OBSERVED if precision in (request["precision"], *self._rules.values())
        ]
        self._group: int = request.get("group_size", 32)
        names = [name for name, _ in module.named_modules(remove_duplicate=False)]
        known = {rule for name in names for rule in self._matching(name, "")}
        for kind, key in self._rules:
            if kind == "modules" and (kind, key) not in known:
                raise protocol.Failure(f"`modules` names '{key}', which matches no module", _hint(key, names))

    def _matching(self, module: str, operator: str) -> list[Rule]:
        parts = module.split(".")
        names = {
            "modules": [".".join(parts[: end + 1]) for end in range(len(parts)) if module],
            "operators": [operator, operator.rpartition("::")[2].rstrip("_")],
        }
        return [rule for rule in self._rules if any(fnmatch.fnmatchcase(name, rule[1]) for name in names[rule[0]])]

    def _decide(self, module: str, operator: str) -> tuple[Rule | None, str]:
        rules = self._matching(module, operator)
        self._matched.update(rules)
        return (rules[-1], self._rules[rules[-1]]) if rules else (None, self._request["precision"])

    def _of(self, node: Any) -> tuple[Rule | None, str]:
        return self._decide(nodes.module(node), nodes.operator(node) or "")

    def balance(self, graph: rewriting.Graph, method: cases.Method) -> None:
        """For the dynamic layers of a transformer that has calibration samples.

        Static int8 would round the large channels before they are divided, and other methods share the weights.
        """
        request = self._request
        if self._observes != ["int8-dynamic"] or request.get("methods") or not request.get("calibration"):
            return
        layers = [
            layer
            for layer in graph.calls(torch.ops.aten.linear.default)
            if self.precision(layer) == "int8-dynamic" and balancing.can_balance(graph, layer)
        ]
        if layers and self._backend.quantizes_for_the_cpu and exact.has_attention(graph.module):
            with failures.stage("loading"):
                samples = checked_inputs.first_samples(request["calibration"], method, balancing.MOST_SAMPLES)
            balancing.balance(graph, layers, samples)

    def quantized(
        self, graph: rewriting.Graph, samples: Sequence[tensors.Inputs], calibrate: Callable[[Any], None]
    ) -> Any:
        """The module to export in the place of this method. `calibrate` calls a module on the `samples`."""
        if self._backend.quantizes_for_the_cpu:
            self.tables(graph)
        if self._observes:
            graph.module = self._activations(graph.finished(), samples, calibrate)
        self._int4_layers(graph)
        return graph.finished()

    def tables(self, graph: rewriting.Graph) -> None:
        """Each gets 8 bits, with a scale for each row. Only a rule gives it 4, which costs far more than in a layer."""
        made: dict[tuple[Any, int], tuple[Any, ...]] = {}
        for lookup in graph.calls(torch.ops.aten.embedding.default):
            rule, precision = self._of(lookup)
            weight = lookup.args[0]
            if precision == "fp32" or weight.op != "get_attr" or graph.sources(weight) is None:
                continue
            table = graph.value(weight)
            if table.dtype != torch.float32 or exact.is_a_mask(table) or (table.numel() < _SMALLEST_TABLE and not rule):
                continue
            width = table.shape[1]
            bits = 4 if rule and precision == "int4" and width % self._group == 0 else 8
            if (weight, bits) not in made:
                made[weight, bits] = rewriting.quantized_table(graph, lookup, bits, self._group if bits == 4 else width)
            rewriting.look_up_in(graph, lookup, made[weight, bits])
            self._applied.add(rule)

    def _int4_layers(self, graph: rewriting.Graph) -> None:
        """Each gets grouped weights, and dynamic int8 activations."""
        layers = [
            layer
            for layer in graph.calls(torch.ops.aten.linear.default)
            if self.precision(layer) == "int4" and layer.args[1].op == "get_attr" and graph.sources(layer.args[1])
        ]
        widths = {nodes.module(layer): graph.value(layer.args[1]).shape[1] for layer in layers}
        if unfit := [name for name, width in widths.items() if width % self._group]:
            others = f" and {len(unfit) - 1} more" * (len(unfit) > 1)
            raise protocol.Failure(
                f"group_size {self._group} does not divide the {widths[unfit[0]]} inputs of "
                f"'{unfit[0] or 'the model'}'{others}, which would stay unquantized",
                f"Choose another `group_size`, or another precision for it: `modules: {{{unfit[0]}: int8-dynamic}}`.",
            )
        made: dict[Any, Any] = {}
        for layer in layers:
            weight = layer.args[1]
            if weight not in made:
                made[weight] = graph.weight(_in_int4(graph.value(weight), self._group), before=layer)
            self._applied.add(self._of(layer)[0])
            layer.replace_input_with(weight, made[weight])
            layer.target = torch.nn.functional.linear  # Only this one lets such a weight trace its conversions.

    def observed(self, module: Any, samples: Sequence[tensors.Inputs]) -> Any:
        """With an observer on each value that is to be int8. None has seen a value yet."""
        quantizers = {precision: self._backend.quantizer(precision) for precision in self._observes}
        if self._backend.quantizes_for_the_cpu:
            return prepare_pt2e(module, _ByRule(quantizers, self, samples))
        return prepare_pt2e(module, *quantizers.values())

    def _activations(self, module: Any, samples: Sequence[tensors.Inputs], calibrate: Callable[[Any], None]) -> Any:
        observed = self.observed(module, samples)
        for node in observed.graph.nodes:
            is_annotated = getattr(node.meta.get(_ANNOTATION), "input_qspec_map", None)
            if nodes.operator(node) and is_annotated and (decision := self._of(node))[1] in _OBSERVED:
                self._applied.add(decision[0])
        calibrate(observed)
        converted = convert_pt2e(observed)
        for node in converted.graph.nodes if self._rules else ():
            if self.excludes(node, "int8") and _runs_in_int8(node):
                _feed_floats(node)
        converted.recompile()
        return converted

    def precision(self, node: Any) -> str:
        return self._of(node)[1]

    def excludes(self, node: Any, precision: str) -> bool:
        """Whether this operator must not run at `precision`.

        One that only moves or picks values loses nothing at its neighbour's scale, so there only a rule forbids it.
        """
        operator = nodes.operator(node)
        if operator is None or _is_a_conversion(operator):
            return False
        rule, own = self._of(node)
        computes = len(node.all_input_nodes) > 1 or "mean" in operator or "avg" in operator
        return own != precision and (rule is not None or computes)

    def review(self, exported: Any) -> None:
        """Reads back from the graph what became of each operator of one method. A broken rule is refused."""
        for _, node in nodes.walk(exported.graph_module):
            operator = nodes.operator(node) or ""
            if operator.startswith("quantized_decomposed::embedding"):
                self._operators.add("embedding")
            if _is_a_conversion(operator):
                continue
            self._operators.add(operator.rpartition("::")[2].rstrip("_"))
            rule, requested = self._of(node)
            place = nodes.module(node) or node.name
            if operator.startswith(rewriting.LAYERS):
                found = _precision_of_layer(node)
                if found == "fp32" != requested and rule is None:
                    self._left[place] = None
            else:  # These have no weights, so all precisions but int8 leave them in floats.
                found = "int8" if _runs_in_int8(node) else requested
            if rule and found != requested:
                self._broken.setdefault(rule, f"{operator} in '{place}' runs in {found}")

    def finish(self) -> list[str]:
        """The layers that were to be quantized, and are not. A rule that did nothing is refused."""
        for rule, precision in self._rules.items():
            kind, key = rule
            if rule not in self._matched and kind == "operators":
                raise protocol.Failure(
                    f"`operators` names '{key}', which the model does not use", _hint(key, self._operators)
                )
            if precision != "fp32" and rule not in self._applied:
                raise protocol.Failure(
                    f"`{kind}` sets '{key}' to {precision}, which applies to nothing there",
                    "int4 is for Linear layers and tables, int8-dynamic for conv2d too. A later rule may hide it.",
                )
            if broken := self._broken.get(rule):
                raise protocol.Failure(
                    f"`{kind}` sets '{key}' to {precision}, but {broken}",
                    "Give that module a precision that applies to it, in a later entry of `modules`.",
                )
        return list(self._left)


class _ByRule(_quantizers.Quantizer):  # type: ignore[name-defined,misc]
    """Offers each precision's quantizer only the operators that are to have it, and that can.

    A filter is not enough: `cat`, and every operator that takes over its neighbour's scale, is annotated whatever the
    filter says. All of them are left alone if they look annotated already.
    """

    def __init__(self, quantizers: Mapping[str, Any], plan: Plan, samples: Sequence[tensors.Inputs]) -> None:
        super().__init__()
        self._quantizers = quantizers
        self._plan = plan
        self._samples = samples
        self._exact: set[Any] = set()

    def transform_for_annotation(self, model: Any) -> Any:
        """XNNPACK's makes a float tensor of each number that is added or multiplied, even with an index."""
        self._exact = exact.operators(model, self._samples)
        if "int8" not in self._quantizers:
            return model
        arguments = {node: node.args for node in self._exact}
        model = self._quantizers["int8"].transform_for_annotation(model)
        for node, own in arguments.items():
            node.args = own
        return model

    def annotate(self, model: Any) -> Any:
        for precision, quantizer in self._quantizers.items():
            if precision == "int8":
                shortcuts.drop_batch_norm_patterns(quantizer, model)
            free = [node for node in model.graph.nodes if _ANNOTATION not in node.meta]
            hidden = [node for node in free if node in self._exact or self._plan.excludes(node, precision)]
            if precision == "int8-dynamic":
                hidden += [node for node in free if _is_depthwise(node) and node not in hidden]
            for node in hidden:
                node.meta[_ANNOTATION] = _quantizers.QuantizationAnnotation(_annotated=True)
            quantizer.set_filter_function(functools.partial(self._allows, precision)).annotate(model)
            for node in hidden:
                del node.meta[_ANNOTATION]
        return model

    def _allows(self, precision: str, node: Any) -> bool:
        """A layer's pattern holds its weights too, and the activation after it."""
        operator = nodes.operator(node)
        if operator is None or operator.startswith(_ACTIVATIONS):
            return not self._plan.excludes(node, precision)
        return self._plan.precision(node) == precision

    def validate(self, model: Any) -> None:
        """`Plan.review` does, on the finished graph."""


def _in_int4(weight: Any, group: int) -> Any:
    layer = torch.nn.Linear(1, 1, bias=False, device="meta")
    layer.weight = torch.nn.Parameter(weight, requires_grad=False)
    granularity = ao.PerGroup(group)
    ao.quantize_(
        layer, ao.Int8DynamicActivationIntxWeightConfig(weight_dtype=torch.int4, weight_granularity=granularity)
    )
    return layer.weight


def _is_depthwise(node: Any) -> bool:
    """XNNPACK's quantizer makes these dynamic, but its delegate then leaves them to the slowest kernels."""
    is_grouped = nodes.operator(node) == "aten::conv2d" and len(node.args) > 6 and node.args[6] > 1
    return is_grouped and node.args[1].meta["val"].shape[1] == 1


def _is_a_conversion(operator: str) -> bool:
    return "quantize" in operator or "qparams" in operator


def _precision_of_layer(node: Any) -> str:
    activation, weight = (str(getattr(argument, "target", "")) for argument in node.args[:2])
    if "dequantize_affine" in weight:
        return "int4"
    if "dequantize" not in weight:
        return "fp32"
    return "int8" if activation.endswith("dequantize_per_tensor.default") else "int8-dynamic"


def _runs_in_int8(node: Any) -> bool:
    """A delegate fuses an operator with the conversions around it, whatever the quantizer meant."""
    inputs = node.all_input_nodes
    if not inputs or not all(str(other.target).endswith(".dequantize_per_tensor.default") for other in inputs):
        return False
    users = list(node.users)
    if len(users) == 1 and (nodes.operator(users[0]) or "").startswith(_ACTIVATIONS):
        users = list(users[0].users)
    return bool(users) and all(str(user.target).endswith(".quantize_per_tensor.default") for user in users)


def _feed_floats(node: Any) -> None:
    """Multiplies one input by 1, so that the operator no longer lies between two conversions."""
    source = node.all_input_nodes[0]
    with node.graph.inserting_before(node):
        floats = node.graph.call_function(torch.ops.aten.mul.Tensor, (source, 1.0))
    floats.meta = {key: node.meta[key] for key in ("nn_module_stack", "stack_trace") if key in node.meta}
    node.replace_input_with(source, floats)


def _hint(key: str, names: Iterable[str]) -> str:
    known = sorted(filter(None, names))
    if close := difflib.get_close_matches(key, known, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"It has {', '.join(known[:12])}{' and more' * (len(known) > 12)}." if known else "Remove it."
