"""The graph in an XNNPACK delegate's data. The slots are those of ExecuTorch's `xnnpack/serialization/schema.fbs`."""

from __future__ import annotations

import dataclasses
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from orchestrator.formats.flatbuffer import Bytes, Damaged, Table
from orchestrator.formats.operation import Convolution, Operation, Tensor

BACKEND = "XnnpackBackend"
UNKNOWN = "unknown"  # A kind of node that is newer than this reader.

_NO_HANDLE = 65535
_CLAMPED_APART = ("add", "subtract", "multiply", "divide")
_EXTERNAL = 3  # The flags of an input and of an output.
_QUANTIZED_VALUE = 2
_BITS = {1: 32, 2: 16, 3: 8, 4: 8, 5: 32, 6: 8, 7: 32, 8: 4, 9: 8, 10: 4, 11: 8, 12: 32, 13: 32, 14: 16}
_FLOATS = (1, 2, 13, 14)


@dataclass(frozen=True)
class _Layout:
    """The slots of a node's table that hold the ids of its values."""

    kind: str
    inputs: tuple[int, ...] = (0,)
    outputs: tuple[int, ...] = (1,)


def _binary(kind: str) -> _Layout:
    return _Layout(kind, (0, 1), (2,))


# In the order of `XNodeUnion`, which counts from 1 and only ever grows. The kinds are XNNPACK's names in a trace.
_LAYOUTS = dict(
    enumerate(
        [
            _binary("add"),
            _Layout("fully_connected", (0, 1, 2), (3,)),
            _Layout("softmax"),
            _Layout("sigmoid"),
            _Layout("transpose", (2,), (3,)),
            _Layout("clamp"),
            _Layout("convolution", (15, 16, 17), (18,)),
            _binary("divide"),
            _Layout("resize_bilinear", (2,), (3,)),
            _Layout("constant_pad", (3,), (4,)),
            _Layout("average_pooling", (10,), (11,)),
            _binary("minimum"),
            _Layout("convolution", (15, 16, 17), (18,)),
            _Layout("max_pooling", (10,), (11,)),
            _binary("multiply"),
            _binary("subtract"),
            _Layout("floor"),
            _Layout("convert"),
            _Layout("mean"),
            _Layout("static_reshape", (2,), (3,)),
            _Layout("argmax_pooling", (6,), (7, 8)),
            _Layout("square_root"),
            _Layout("ceiling"),
            _Layout("hardswish"),
            _Layout("leakyrelu", (1,), (2,)),
            _binary("maximum"),
            _Layout("negate"),
            _Layout("square"),
            _Layout("elu", (1,), (2,)),
            _Layout("abs"),
            _binary("prelu"),
            _Layout("concatenate", (1, 2), (5,)),
            _Layout("concatenate", (1, 2, 3), (5,)),
            _Layout("concatenate", (1, 2, 3, 4), (5,)),
            _Layout("slice", (3,), (4,)),
            _Layout("scaled_dot_product_attention", (0, 1, 2, 3, 4), (5,)),
            _binary("batch_matrix_multiply"),
            _Layout("concatenate", (1, 2, 3, 4, 7), (5,)),
            _Layout("deconvolution", (15, 16, 17), (18,)),
            *map(_Layout, ("reciprocal_square_root", "log", "gelu", "tanh", "exp", "sine", "copy", "cosine")),
        ],
        start=1,
    )
)


def parse(data: Bytes, start: int, arguments: Sequence[Tensor | None]) -> tuple[Operation, ...]:
    """The nodes in order, of the data that begins at `start`. `arguments` are those of the delegate's call."""
    graph = _graph(data, start)
    if not graph:
        return ()
    tensors = dict(_tensor(value, arguments) for value in graph.tables(2))
    return tuple(part for node in graph.tables(1) for part in _with_activation(node, _node(node, tensors)))


def weight_keys(data: Bytes, start: int) -> list[str]:
    """Those by which it asks the `.pte`, or a `.ptd`, for its weights."""
    graph = _graph(data, start)
    return [key for entry in graph.tables(8) if (key := entry.text(2))] if graph else []


def _graph(data: Bytes, start: int) -> Table | None:
    header = data[start : start + 14]
    if len(header) == 14 and header[4:8] == b"XH00":
        start += struct.unpack_from("<I", header, 10)[0]
    return Table.root(data, start) if data[start + 4 : start + 8] in (b"XN00", b"XN01") else None


def _tensor(value: Table, arguments: Sequence[Tensor | None]) -> tuple[int, Tensor]:
    table = value.table(1)
    if table and value.number(0, "B") == _QUANTIZED_VALUE:
        table = table.table(0)
    if not table:
        raise Damaged("a value of an XNNPACK graph is empty")
    position = table.number(4, "I")
    is_external = table.number(5, "I") & _EXTERNAL and position < len(arguments)
    datatype = table.number(0, "h")
    own = Tensor(
        shape=table.numbers(2, "I"),
        bits=_BITS.get(datatype, 32),
        is_float=datatype in _FLOATS,
        is_constant=table.number(3, "I") != 0,
    )
    return table.number(6, "I"), (is_external and arguments[position]) or own


def _with_activation(node: Table, operation: Operation) -> tuple[Operation, ...]:
    """Lowering fuses an activation into these as a range, of which XNNPACK makes a node again. That has no handle."""
    if operation.kind not in _CLAMPED_APART or not node.table(3):
        return (operation,)
    between = (dataclasses.replace(operation.outputs[0]),)
    clamp = Operation(kind="clamp", inputs=between, outputs=operation.outputs)
    return dataclasses.replace(operation, outputs=between), clamp


def _as_loaded_for_fp16(tensor: Tensor) -> Tensor:
    """Lowering may store a layer's weights in fp32. XNNPACK halves them once, so each inference reads only that."""
    return dataclasses.replace(tensor, bits=16) if tensor.is_constant and tensor.is_float else tensor


def _node(node: Table, tensors: Mapping[int, Tensor]) -> Operation:
    handle = node.number(2, "I")
    layout = _LAYOUTS.get(node.number(0, "B"))
    fields = node.table(1)
    if not (layout and fields):
        return Operation(kind=UNKNOWN, inputs=(), outputs=(), handle=None if handle == _NO_HANDLE else handle)

    def values(slots: Sequence[int]) -> tuple[Tensor, ...]:
        """An absent one, such as a bias, has an id that no value has."""
        return tuple(tensors[key] for slot in slots if (key := fields.number(slot, "I")) in tensors)

    inputs = values(layout.inputs)
    outputs = values(layout.outputs)
    if not (inputs and outputs):
        raise Damaged("a node of an XNNPACK graph lacks a value")
    macs = None
    convolution = None
    if layout.kind in ("convolution", "deconvolution"):
        window = fields.number(4, "I") * fields.number(5, "I")
        convolution = Convolution(window=window, groups=fields.number(12, "I"), inputs=fields.number(10, "I"))
        macs = outputs[0].elements * window * convolution.inputs
        if layout.kind == "deconvolution":
            macs = inputs[0].elements * window * fields.number(11, "I")
    elif layout.kind in ("fully_connected", "batch_matrix_multiply") and inputs[0].shape:
        macs = outputs[0].elements * inputs[0].shape[-1]
    if macs and inputs[0].is_float and inputs[0].bits == 16:
        inputs = tuple(map(_as_loaded_for_fp16, inputs))
    return Operation(
        kind=layout.kind,
        inputs=inputs,
        outputs=outputs,
        macs=macs,
        handle=None if handle == _NO_HANDLE else handle,
        convolution=convolution,
    )
