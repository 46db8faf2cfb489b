"""What is worth changing in a model, from its attributed rows.

A row has at most one cause. tests/test_hints.py follows each remedy, and checks that the cost is then gone.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from orchestrator.analysis import modules
from orchestrator.analysis.attribution import Row
from orchestrator.analysis.operators import family
from orchestrator.costs import Hint, HintKind, Operator
from orchestrator.formats.operation import Operation

_LEAST_SHARE = 0.01
_MOST_KERNELS = 4
_ATTENTION = "aten::scaled_dot_product_attention"
_PRODUCTS = (_ATTENTION, "aten::matmul")
_REORDERING = ("transpose", "aten::permute_copy")
# They are outside the delegate, but no other way to write them is cheaper.
_UNAVOIDABLE = ("embedding", "native_layer_norm", "et_view")


@dataclass(frozen=True)
class _Cause:
    """In `message`, `{op}` stands for what the model wrote, `{kernels}` for what ran, and `{reason}` for a refusal."""

    kind: HintKind
    message: str
    remedy: str


_MASK = _Cause(
    "fallback",
    "{op} handles its mask and its scale outside the delegate, in {kernels}.",
    "Write the attention out as softmax(scores + mask), with a float mask that is made once and only added.",
)
_INTEGERS = _Cause(
    "fallback",
    "{op} runs outside the delegate on integers or booleans, in {kernels}.{reason}",
    "Compute it in floats. A mask can be multiplied or added in place of being selected with.",
)
_REFUSED = _Cause(
    "fallback",
    "{op} runs outside the delegate.{reason}",
    "Write it in a form for which this reason does not hold.",
)
_UNSUPPORTED = _Cause(
    "fallback",
    "{op} runs outside the delegate, in {kernels}. No reason is recorded, so the backend probably lacks it.",
    "Write it with operators that the backend has, or choose a similar one that it has.",
)
_EXPANDED = _Cause(
    "copies",
    "{op} copies its operands with expand_copy, outside the delegate, although their shapes do not change.",
    "Reshape the operands to three dimensions, and multiply them with torch.bmm.",
)
_INPUT_LAYOUT = _Cause(
    "copies",
    "The input is transposed for {op}, since XNNPACK works on images with their channels last.",
    "Export with an example in torch.channels_last, and pass images in that layout.",
)
_LAYOUT = _Cause(
    "copies",
    "A tensor is transposed for {op}. XNNPACK's convolutions and pools have their channels last, and the rest first.",
    "Keep views and operators outside the delegate out from between convolutions.",
)
_REORDERED = _Cause(
    "copies",
    "{op} copies its whole tensor, since ExecuTorch has no strided views.",
    "Keep the data in one order. On an image, a 1x1 convolution does the work of a permute and a linear layer.",
)
_DEPTHWISE = _Cause(
    "sme2",
    "{op} is depthwise, and XNNPACK has no SME2 kernel for that.",
    "With groups=1 it would reach SME2, but do more work and need training. Try that where the channels are few.",
)
_ONE_CHANNEL = _Cause(
    "sme2",
    "{op} reads a single channel, and reached no SME2 kernel.",
    "Give its input and its weights a second channel of zeros.",
)
_HALF = _Cause(
    "sme2",
    "{op} reached no SME2 kernel in fp16.",
    "Export in fp32 or int8, where it has one.",
)
_FLOAT_PRODUCT = _Cause(
    "float",
    "{op} stayed in float, since the quantizer takes weights only from linear layers and convolutions.",
    "Write it as an nn.Linear.",
)
_FLOAT_LAYER = _Cause(
    "float",
    "{op} stayed in float, although other layers are quantized.",
    "If the accuracy allows it, give it the precision int8. See the export's `precision`, `modules` and `operators`.",
)


@dataclass(frozen=True)
class _Run:
    """What holds for the whole cell."""

    delegates: bool
    is_quantized: bool
    has_sme: bool


def hints(rows: Sequence[Row], total: float) -> tuple[Hint, ...]:
    """Largest first. `total` is the cell's cost."""
    run = _Run(
        delegates=any(row.operator.delegated for row in rows),
        is_quantized=any(row.operation and _has_quantized_weights(row.operation) for row in rows),
        has_sme=any(row.operator.sme_instructions for row in rows),
    )
    groups: dict[tuple[_Cause, str | None, str | None], list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        if row.operation and row.operator.op and (cause := _cause(row, row.operation, run)):
            refusal = row.refusal if "{reason}" in cause.message else None
            groups[cause, row.operator.op, refusal].append(index)
    names = modules.fold(row.operator.module for row in rows if row.operator.module)
    found = []
    for (cause, op, refusal), indices in groups.items():
        own = [rows[index].operator for index in indices]
        share = sum(operator.cost for operator in own) / total
        if share < _LEAST_SHARE:
            continue
        lines = list(modules.by_line(own))
        reason = f" The partitioner's reason: {refusal.rstrip('.')}." if refusal else ""
        message = cause.message.format(op=op, kernels=_kernels(own), reason=reason)
        if len(lines) > 1:
            message += f" This is the costliest of {len(lines)} such lines."
        hint = Hint(
            kind=cause.kind,
            message=message,
            remedy=cause.remedy,
            module=modules.common_parent(names.get(operator.module or "") for operator in own),
            source=next(iter(lines), None),
            share=share,
            operators=tuple(indices),
        )
        found.append(hint)
    return tuple(sorted(found, key=lambda hint: -hint.share))


def _cause(row: Row, operation: Operation, run: _Run) -> _Cause | None:
    if row.operator.attribution == "added":
        if operation.kind != "transpose":
            return None
        return _INPUT_LAYOUT if row.reads_an_input else _LAYOUT
    if operation.kind in _REORDERING and row.operator.op not in _PRODUCTS and not operation.inputs[0].is_constant:
        return _REORDERED
    if not row.operator.delegated:
        return _why_outside(row, operation) if run.delegates else None
    if not operation.macs:
        return None
    if run.is_quantized and all(tensor.is_float for tensor in operation.inputs) and operation.inputs[1].is_constant:
        return _FLOAT_PRODUCT if row.operator.op in ("aten::matmul", "aten::mm") else _FLOAT_LAYER
    return _why_no_sme(operation) if run.has_sme and row.operator.sme_instructions == 0 else None


def _why_outside(row: Row, operation: Operation) -> _Cause | None:
    if operation.kind.rpartition("::")[2].startswith(_UNAVOIDABLE):
        return None
    keeps_its_shape = {tensor.shape for tensor in operation.inputs} == {tensor.shape for tensor in operation.outputs}
    if operation.kind == "aten::expand_copy" and keeps_its_shape and row.operator.op in _PRODUCTS:
        return _EXPANDED
    if row.operator.op == _ATTENTION:
        return _MASK
    if not all(tensor.is_float for tensor in operation.inputs if not tensor.is_constant):
        return _INTEGERS
    return _REFUSED if row.refusal else _UNSUPPORTED


def _why_no_sme(operation: Operation) -> _Cause | None:
    if (convolution := operation.convolution) and convolution.inputs == 1:
        return _DEPTHWISE if convolution.groups > 1 else _ONE_CHANNEL
    first = operation.inputs[0]
    return _HALF if first.is_float and first.bits == 16 else None


def _has_quantized_weights(operation: Operation) -> bool:
    return bool(operation.macs) and any(tensor.is_constant and not tensor.is_float for tensor in operation.inputs)


def _kernels(operators: Iterable[Operator]) -> str:
    """The costliest first."""
    costs: dict[str, float] = defaultdict(int)
    for operator in operators:
        costs[family(operator.name)] += operator.cost
    names = sorted(costs, key=lambda name: -costs[name])
    if len(names) > _MOST_KERNELS + 1:
        names[_MOST_KERNELS:] = [f"{len(names) - _MOST_KERNELS} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
