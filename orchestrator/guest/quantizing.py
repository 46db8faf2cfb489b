"""Quantizes a module as an export's request says, each layer at the precision that the rules give it."""

from __future__ import annotations

import difflib
import fnmatch
import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torchao import quantization as ao
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

if TYPE_CHECKING:
    from orchestrator.guest import lowering, nodes, protocol, tensors
else:
    import lowering
    import nodes
    import protocol
    import tensors

_OBSERVED = ("int8", "int8-dynamic")  # These are put into the graph. int4 is put into the modules, before.
_LAYERS = ("aten::linear", "aten::conv1d", "aten::conv2d", "aten::conv3d", "aten::conv_transpose")
_ComposableQuantizer = importlib.import_module("torchao.quantization.pt2e.quantizer").ComposableQuantizer

Rule = tuple[str, str]  # `modules` or `operators`, and an entry's key there.


class Plan:
    """A module's rule goes before an operator's, and a later rule before an earlier one.

    Call `weights` once, `activations` for each method, and then `finish`.
    """

    def __init__(self, request: Mapping[str, Any], backend: lowering.Backend) -> None:
        self._request, self._backend = request, backend
        # They come as pairs, since their order matters.
        self._rules: dict[Rule, str] = {
            (kind, key): precision for kind in ("operators", "modules") for key, precision in request.get(kind, ())
        }
        self._matched: set[Rule] = set()
        self._applied: set[Rule | None] = set()
        self._operators: set[str] = set()
        self._left: dict[str, None] = {}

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

    def weights(self, module: Any) -> None:
        """Changes `module`: each Linear that is to be int4 gets grouped weights, and dynamic int8 activations."""
        named = dict(module.named_modules(remove_duplicate=False))
        known = {rule for name in named for rule in self._matching(name, "")}
        for kind, key in self._rules:
            if kind == "modules" and (kind, key) not in known:
                raise protocol.Failure(f"`modules` names '{key}', which matches no module", _hint(key, named))
        group, chosen = self._request.get("group_size", 32), {}
        for name, layer in named.items():
            # Attention never calls its own out_proj, but reads that one's weight.
            if isinstance(layer, torch.nn.Linear) and type(layer).__name__ != "NonDynamicallyQuantizableLinear":
                rule, precision = self._decide(name, "aten::linear")
                if precision == "int4":
                    chosen[name] = layer
                    self._applied.add(rule)
        if unfit := [name for name, layer in chosen.items() if layer.in_features % group]:
            others = f" and {len(unfit) - 1} more" * (len(unfit) > 1)
            raise protocol.Failure(
                f"group_size {group} does not divide the {chosen[unfit[0]].in_features} inputs of "
                f"'{unfit[0] or 'the model'}'{others}, which would stay unquantized",
                f"Choose another `group_size`, or another precision for it: `modules: {{{unfit[0]}: int8-dynamic}}`.",
            )
        if chosen:
            config = ao.Int8DynamicActivationIntxWeightConfig(
                weight_dtype=torch.int4, weight_granularity=ao.PerGroup(group)
            )
            ao.quantize_(module, config, filter_fn=lambda layer, _: any(layer is each for each in chosen.values()))

    def activations(
        self, module: Any, example: tensors.Inputs, calibration: Sequence[tensors.Inputs], dynamic_shapes: Any = None
    ) -> Any:
        """The module to export in the place of this one."""
        used = [each for each in _OBSERVED if each in (self._request["precision"], *self._rules.values())]
        if not used:
            return module
        graph = torch.export.export(module, example, dynamic_shapes=dynamic_shapes).module(check_guards=False)
        quantizers = [self._backend.quantizer(precision) for precision in used]
        if self._rules:
            for precision, quantizer in zip(used, quantizers, strict=True):
                quantizer.set_filter_function(self._filter(precision))
        observed = prepare_pt2e(graph, quantizers[0] if len(used) == 1 else _ComposableQuantizer(quantizers))
        for node in observed.graph.nodes:
            is_annotated = getattr(node.meta.get("quantization_annotation"), "input_qspec_map", None)
            if nodes.operator(node) and is_annotated and (decision := self._of(node))[1] in _OBSERVED:
                self._applied.add(decision[0])
        with torch.no_grad():
            for inputs in calibration if "int8" in used else calibration[:1]:
                observed(*inputs)
        return convert_pt2e(observed)

    def _filter(self, precision: str) -> Callable[[Any], bool]:
        # A pattern holds its weights too, which are no operators and go with their layer.
        return lambda node: nodes.operator(node) is None or self._of(node)[1] == precision

    def review(self, exported: Any) -> None:
        """Notes what became of each operator of one method."""
        for node in exported.graph.nodes:
            if (operator := nodes.operator(node)) is None or "quantize" in operator or "qparams" in operator:
                continue
            self._operators.add(operator.rpartition("::")[2].rstrip("_"))
            _, precision = self._of(node)
            if operator.startswith(_LAYERS) and precision != "fp32" and "dequantize" not in str(node.args[1].target):
                self._left[nodes.module(node) or node.name] = None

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
                    "int4 is for Linear modules, and int8-dynamic for convolutions too. A later rule may hide it.",
                )
        return list(self._left)


def quantized(
    module: Any,
    example: tensors.Inputs,
    calibration: Sequence[tensors.Inputs],
    request: Mapping[str, Any],
    backend: lowering.Backend,
    dynamic_shapes: Any = None,
) -> tuple[Any, list[str]]:
    """For a program of one method: its ExportedProgram, and the layers that stayed in fp32. It changes `module`."""
    plan = Plan(request, backend)
    plan.weights(module)
    module = plan.activations(module, example, calibration, dynamic_shapes)
    plan.review(exported := torch.export.export(module, example, dynamic_shapes=dynamic_shapes))
    return exported, plan.finish()


def _hint(key: str, names: Iterable[str]) -> str:
    known = sorted(filter(None, names))
    if close := difflib.get_close_matches(key, known, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"It has {', '.join(known[:12])}{' and more' * (len(known) > 12)}." if known else "Remove it."
