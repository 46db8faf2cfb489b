"""What is worth changing in a model, from its attributed rows.

A row has at most one cause. tests/test_hints.py follows each remedy, and checks that the cost is then gone.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from orchestrator.analysis import modules
from orchestrator.analysis.attribution import Row
from orchestrator.analysis.operators import family
from orchestrator.costs import Hint, HintKind
from orchestrator.formats.operation import Operation

_LEAST_SHARE = 0.01
_MOST_NAMES = 4
_FEW_CHANNELS = 64  # The work of a full convolution grows with them, and soon outweighs what SME2 saves.
_ATTENTION = "aten::scaled_dot_product_attention"
_PRODUCTS = (_ATTENTION, "aten::matmul")
_ON_IMAGES = re.compile("conv|pool")
_REORDERING = ("transpose", "aten::permute_copy")
# They are outside the delegate, but no other way to write them is cheaper.
_UNAVOIDABLE = ("embedding", "native_layer_norm", "et_view")


@dataclass(frozen=True)
class _Cause:
    """In `message`, `{op}` stands for what the model wrote, `{kernels}` for what ran, and `{reason}` for a refusal.

    Each operator gets a hint of its own, unless the cause `spans_operators`.
    """

    kind: HintKind
    message: str
    remedy: str
    spans_operators: bool = False


_MASK = _Cause(
    "fallback",
    "{op} handles its mask and its scale outside the delegate, in {kernels}.",
    "Write the attention out as softmax(scores + mask), with a float mask that is made once and only added.",
)
_INTEGERS = _Cause(
    "fallback",
    "Work on integers or booleans runs outside the delegate, for {op}.{reason}",
    "Compute it in floats. A mask can be multiplied or added in place of being selected with.",
    spans_operators=True,
)
_REFUSED = _Cause(
    "fallback",
    "{op} runs outside the delegate.{reason}",
    "Write it in a form for which this reason does not hold.",
)
_UNSUPPORTED = _Cause(
    "fallback",
    "{op} runs outside the delegate, in {kernels}. "
    "No reason is recorded, so the backend probably lacks it in this form.",
    "Write it with operators that the backend has, or choose a similar one that it has.",
)
_EXPANDED = _Cause(
    "copies",
    "{op} copies its operands with expand_copy, outside the delegate, although their shapes do not change.",
    "Use torch.bmm on three dimensions, or add ExecuTorch's RemoveNoopExpandCopyPass to the export's `passes`.",
)
_INPUT_LAYOUT = _Cause(
    "copies",
    "The input is transposed for {op}, since XNNPACK works on images with their channels last.",
    "Export with an example in torch.channels_last, and pass images in that layout.",
)
_LAYOUT = _Cause(
    "copies",
    "Between convolutions, tensors are transposed out of XNNPACK's layout and back, for {op}.",
    "Between convolutions, avoid views, linear layers and operators that run outside the delegate.",
    spans_operators=True,
)
_ONE_DIMENSION = _Cause(
    "copies",
    "XNNPACK transposes the tensor before and after each {op}.",
    "Write them as nn.Conv2d, on tensors of the shape [batch, channels, 1, length].",
)
_REORDERED = _Cause(
    "copies",
    "{op} copies its whole tensor, since ExecuTorch has no strided views.",
    "Keep the data in one order where you can, so that it need not be turned.",
)
_DEPTHWISE = _Cause(
    "sme2",
    "{op} is depthwise, and XNNPACK has no SME2 kernel for that.",
    "Replace it and the 1x1 convolution before it with one full convolution, and train again. That does more work, "
    "but on SME2.",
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
    "{op} stayed in float, since its constant matrix is no layer's weight.",
    "Write it as an nn.Linear.",
)
_FLOAT_LAYER = _Cause(
    "float",
    "{op} stayed in float, although other layers are quantized.",
    "If the accuracy allows it, give it the precision int8. See the export's `precision`, `modules` and `operators`.",
)


@dataclass(frozen=True)
class _Run:
    """What holds for the whole cell. The modules in `multiplying` have a product of two tensors, as attention does."""

    delegates: bool
    is_quantized: bool
    has_sme: bool
    multiplying: set[str | None]


def hints(rows: Sequence[Row], total: float) -> tuple[Hint, ...]:
    """Largest first. `total` is the cell's cost."""
    run = _Run(
        delegates=any(row.operator.delegated for row in rows),
        is_quantized=any(row.operation and _has_quantized_weights(row.operation) for row in rows),
        has_sme=any(row.operator.sme_instructions for row in rows),
        multiplying={row.operator.module for row in rows if row.operator.op in (*_PRODUCTS, "aten::bmm")},
    )
    groups: dict[tuple[_Cause, str | None, str | None], list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        if row.operation and row.operator.op and (cause := _cause(row, row.operation, run)):
            op = None if cause.spans_operators else row.operator.op
            groups[cause, op, row.refusal if cause is _REFUSED else None].append(index)
    names = modules.fold(row.operator.module for row in rows if row.operator.module)
    found = [_hint(cause, indices, rows, total, names) for (cause, _, _), indices in groups.items()]
    return tuple(sorted((hint for hint in found if hint.share >= _LEAST_SHARE), key=lambda hint: -hint.share))


def _hint(cause: _Cause, indices: Sequence[int], rows: Sequence[Row], total: float, folded: Mapping[str, str]) -> Hint:
    own = [rows[index].operator for index in indices]
    kernels: dict[str, float] = defaultdict(int)
    for operator in own:
        kernels[family(operator.name)] += operator.cost
    refusals = dict.fromkeys(refusal.rstrip(".") for index in indices if (refusal := rows[index].refusal))
    message = cause.message.format(
        op=_listed(list(modules.by_op(own))),
        kernels=_listed(sorted(kernels, key=lambda name: -kernels[name])),
        reason=f" The partitioner's reason: {next(iter(refusals))}." if refusals else "",
    )
    lines = list(modules.by_line(own))
    source = next(iter(lines), None)
    if len(lines) > 1:
        message += f" This is the costliest of {len(lines)} such lines."
    return Hint(
        kind=cause.kind,
        message=message,
        remedy=cause.remedy,
        module=modules.common_parent(
            folded.get(operator.module or "") for operator in own if operator.source == source
        ),
        source=source,
        share=sum(operator.cost for operator in own) / total,
        operators=tuple(indices),
    )


def _cause(row: Row, operation: Operation, run: _Run) -> _Cause | None:
    if row.operator.attribution == "added":
        return _why_transposed(row) if operation.kind == "transpose" else None
    variable = [tensor for tensor in operation.inputs if not tensor.is_constant]
    if operation.kind in _REORDERING:  # Attention cannot do without turning its heads.
        return None if row.operator.module in run.multiplying or not variable else _REORDERED
    if not row.operator.delegated:
        return _why_outside(row, operation) if run.delegates else None
    if not operation.macs:
        return None
    if run.is_quantized and all(tensor.is_float for tensor in operation.inputs) and len(variable) == 1:
        return _FLOAT_PRODUCT if row.operator.op in ("aten::matmul", "aten::mm") else _FLOAT_LAYER
    return _why_no_sme(operation, row.after) if run.has_sme and row.operator.sme_instructions == 0 else None


def _why_transposed(row: Row) -> _Cause | None:
    if row.operator.op == "aten::conv1d":
        return _ONE_DIMENSION if row.is_between_convolutions else None
    if not row.after:
        return _INPUT_LAYOUT if _ON_IMAGES.search(row.operator.op or "") else None
    return _LAYOUT if row.is_between_convolutions else None


def _why_outside(row: Row, operation: Operation) -> _Cause | None:
    if operation.kind.rpartition("::")[2].startswith(_UNAVOIDABLE):
        return None
    keeps_its_shape = {tensor.shape for tensor in operation.inputs} == {tensor.shape for tensor in operation.outputs}
    if operation.kind == "aten::expand_copy" and keeps_its_shape and row.operator.op in _PRODUCTS:
        return _EXPANDED
    if row.operator.op == _ATTENTION:
        return _MASK
    if _could_be_in_floats(operation):
        return _INTEGERS
    return _REFUSED if row.refusal else _UNSUPPORTED


def _could_be_in_floats(operation: Operation) -> bool:
    """Whether it has a mask, or computes on integers. Indices into floats, or out of them, have no other form."""
    if any(not tensor.is_float and tensor.bits == 8 for tensor in (*operation.inputs, *operation.outputs)):
        return True
    return not any(tensor.is_float for tensor in operation.inputs or operation.outputs)


def _why_no_sme(operation: Operation, after: Operation | None) -> _Cause | None:
    if (convolution := operation.convolution) and convolution.inputs == 1:
        if convolution.groups == 1:
            return _ONE_CHANNEL
        before = after.convolution if after else None
        widens = before and before.window == 1 and before.inputs <= min(convolution.groups // 2, _FEW_CHANNELS)
        return _DEPTHWISE if widens else None
    first = operation.inputs[0]
    return _HALF if first.is_float and first.bits == 16 and operation.kind != "deconvolution" else None


def _has_quantized_weights(operation: Operation) -> bool:
    return bool(operation.macs) and any(tensor.is_constant and not tensor.is_float for tensor in operation.inputs)


def _listed(names: list[str]) -> str:
    if len(names) > _MOST_NAMES + 1:
        names = [*names[:_MOST_NAMES], f"{len(names) - _MOST_NAMES} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
