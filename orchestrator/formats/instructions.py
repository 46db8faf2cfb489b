"""The instructions of a `.pte`, with the tensors that each reads and writes, and the nodes inside XNNPACK."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from orchestrator.formats import pte, xnnpack
from orchestrator.formats.flatbuffer import Bytes, Damaged, Table
from orchestrator.formats.operation import Operation, Tensor

_KERNEL_CALL = 1
_DELEGATE_CALL = 2
_JUMP = 4
_BOOL = 3
_TENSOR = 5
_TENSOR_LISTS = (10, 11)
_IN_A_SEGMENT = 1
_TRANSPOSED = 6  # Among the arguments of a convolution.
# The position of the left matrix among a product's tensors.
_PRODUCTS = {"aten::mm": 0, "aten::bmm": 0, "aten::linear": 0, "aten::addmm": 1, "aten::baddbmm": 1}


@dataclass(frozen=True)
class Instruction:
    """`nodes` are those of an XNNPACK delegate. Any other backend's data is its own."""

    call: Operation
    is_delegate: bool
    nodes: tuple[Operation, ...] = ()

    @property
    def operations(self) -> tuple[Operation, ...]:
        return self.nodes or (self.call,)


@dataclass(frozen=True)
class Method:
    """`instructions` are by the number that a trace gives them. If it `is_dynamic`, its shapes are only limits."""

    name: str
    instructions: dict[int, Instruction]
    is_dynamic: bool
    has_branches: bool


def parse(data: Bytes) -> tuple[Method, ...]:
    program = Table.root(data)
    try:
        methods = tuple(_Reader(data, program, plan).method() for plan in program.tables(1))
    except (IndexError, struct.error):
        raise Damaged("an instruction names something that its method lacks") from None
    if not methods:
        raise Damaged("it has no method")
    return methods


def delegate_start(data: Bytes, program: Table, place: Table) -> int:
    """Where in the file a delegate's own data begins."""
    index = place.number(1, "I")
    try:
        if place.number(0, "b") != _IN_A_SEGMENT:
            return program.table_at(3, index).start(0)
        segments_at: int = struct.unpack("<Q", data[24:32])[0]
    except struct.error:
        raise Damaged("it is cut short inside its header") from None
    return segments_at + program.table_at(4, index).number(0, "Q")


class _Reader:
    def __init__(self, data: Bytes, program: Table, plan: Table) -> None:
        self._data = data
        self._program = program
        self._plan = plan
        self._values = list(plan.tables(2))
        self._kernels = [operator.text(0) for operator in plan.tables(6)]
        self._delegates = list(plan.tables(7))
        inputs = set(plan.numbers(3, "i"))
        self._tensors = [_tensor(value, index in inputs) for index, value in enumerate(self._values)]

    def method(self) -> Method:
        tables = [value.table(1) for value in self._values if value.number(0, "B") == _TENSOR]
        is_dynamic = any(table and table.number(8, "b") for table in tables)
        kinds = {instruction.number(0, "B") for chain in self._plan.tables(5) for instruction in chain.tables(2)}
        return Method(self._plan.text(0), dict(self._instructions()), is_dynamic, has_branches=_JUMP in kinds)

    def _instructions(self) -> Iterator[tuple[int, Instruction]]:
        made: set[Tensor] = set()
        chain = next(self._plan.tables(5), None)  # ExecuTorch emits only one.
        for number, instruction in enumerate(chain.tables(2) if chain else ()):
            kind = instruction.number(0, "B")
            call = instruction.table(1)
            if call and kind == _KERNEL_CALL:
                found = Instruction(self._kernel(call), is_delegate=False)
            elif call and kind == _DELEGATE_CALL:
                found = self._delegate(call, made)
            else:
                continue
            made.update(found.call.outputs)
            yield number, found

    def _kernel(self, call: Table) -> Operation:
        """The last argument is what it returns, which an out variant was also given to write."""
        kind = self._kernels[call.number(0, "i")]
        arguments = call.numbers(1, "i")
        outputs = self._tensors_in(arguments[-1:])
        inputs = tuple(tensor for tensor in self._tensors_in(arguments[:-1]) if tensor not in outputs)
        macs = None
        if kind in _PRODUCTS:
            macs = outputs[0].elements * inputs[_PRODUCTS[kind]].shape[-1]
        elif kind == "aten::convolution":
            swept = inputs[0] if self._is_true(arguments[_TRANSPOSED]) else outputs[0]
            macs = swept.elements * inputs[1].elements // max(inputs[1].shape[0], 1)
        return Operation(kind=kind, inputs=inputs, outputs=outputs, macs=macs)

    def _delegate(self, call: Table, made: set[Tensor]) -> Instruction:
        """Its outputs are those of its arguments that nothing has given a value yet."""
        delegate = self._delegates[call.number(0, "i")]
        arguments = call.numbers(1, "i")
        tensors = self._tensors_in(arguments)
        given = made.union(self._tensors_in(self._plan.numbers(3, "i")))
        inputs = tuple(tensor for tensor in tensors if tensor in given or tensor.is_constant)
        outputs = tuple(tensor for tensor in tensors if tensor not in inputs)
        whole = Operation(kind=delegate.text(0), inputs=inputs, outputs=outputs)
        place = delegate.table(1)
        if whole.kind != xnnpack.BACKEND or not place:
            return Instruction(whole, is_delegate=True)
        nodes = xnnpack.parse(
            self._data, delegate_start(self._data, self._program, place), [self._tensors[index] for index in arguments]
        )
        return Instruction(whole, is_delegate=True, nodes=nodes)

    def _tensors_in(self, arguments: Sequence[int]) -> tuple[Tensor, ...]:
        indices: list[int] = []
        for index in arguments:
            value = self._values[index]
            items = value.table(1) if value.number(0, "B") in _TENSOR_LISTS else None
            indices += items.numbers(0, "i") if items else [index]
        return tuple(tensor for index in indices if index >= 0 and (tensor := self._tensors[index]))

    def _is_true(self, index: int) -> bool:
        value = self._values[index]
        flag = value.table(1) if value.number(0, "B") == _BOOL else None
        return bool(flag and flag.number(0, "B"))


def _tensor(value: Table, is_input: bool) -> Tensor | None:
    declared = pte.value_of(value)
    table = value.table(1)
    if not (declared.dtype and table):
        return None
    bits = re.search(r"(?<=[a-z])\d+$", declared.dtype)
    is_stored = table.number(5, "I") != 0 or table.table(9) is not None  # In the .pte, or by its name in a .ptd.
    return Tensor(
        shape=declared.shape,
        bits=int(bits[0]) if bits else 8,
        is_float="float" in declared.dtype,
        is_constant=is_stored and table.table(6) is None and not is_input,
    )
