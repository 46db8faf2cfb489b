"""A `.pte`: what it needs from a runner, its inputs and outputs, its memory plan, and a bundled program around it."""

from __future__ import annotations

import hashlib
import math
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from orchestrator.formats.flatbuffer import Bytes, Damaged, Table
from orchestrator.results.exports import Arena, PlannedTensor

_ETHOS_U = "EthosUBackend"
# A block of that delegate's stream: a name in 16 bytes, a length of 4, and after 12 more bytes its value.
_SCRATCH = re.compile(rb"scratch_size\0{4}\x04\0{15}(.{4})", re.DOTALL)
_KERNEL_CALL = 1
_TOPK = "aten::topk.values"
_VALUE_KINDS = {1: "none", 2: "int", 3: "bool", 4: "float", 5: "tensor", 6: "string"}
_DTYPES = {
    0: "uint8", 1: "int8", 2: "int16", 3: "int32", 4: "int64", 5: "float16", 6: "float32", 7: "float64",
    8: "complex32", 9: "complex64", 10: "complex128", 11: "bool", 15: "bfloat16",
    27: "uint16", 28: "uint32", 29: "uint64",
}  # fmt: skip

_LARGEST = 5
_TENSOR = 5
_DELEGATE_CALL = 2


@dataclass(frozen=True)
class MethodValue:
    """An input or output. `dim_order` lists a tensor's dimensions from outermost in memory to innermost."""

    kind: str
    dtype: str | None = None
    shape: tuple[int, ...] = ()
    dim_order: tuple[int, ...] = ()


@dataclass(frozen=True)
class Method:
    """`longest_topk` is the most elements that a `topk` of it chooses among."""

    name: str
    inputs: tuple[MethodValue, ...]
    outputs: tuple[MethodValue, ...]
    operators: tuple[str, ...]
    delegates: tuple[str, ...]
    planned_bytes: int
    values: int = 0
    longest_topk: int = 0


@dataclass(frozen=True)
class Program:
    """`npu` holds the options that vela was given for it, and `npu_scratch` the most bytes that one call needs."""

    methods: tuple[Method, ...]
    npu: dict[str, str] = field(default_factory=dict, hash=False)
    npu_scratch: int = 0

    @property
    def backends(self) -> list[str]:
        return sorted({name for method in self.methods for name in method.delegates})

    @property
    def operators(self) -> list[str]:
        return sorted({name for method in self.methods for name in method.operators})

    @property
    def main(self) -> Method:
        """The method that a run executes."""
        return self.method("forward")

    def method(self, name: str) -> Method:
        """Or the first, if none has that name."""
        return next((method for method in self.methods if method.name == name), self.methods[0])


def parse(data: Bytes) -> Program:
    _check_length(data)
    methods = tuple(_method(plan) for plan in Table.root(data).tables(1))
    if not methods:
        raise Damaged("it has no method")
    if not any(_ETHOS_U in method.delegates for method in methods):
        return Program(methods)
    delegate = next(
        backend for plan in Table.root(data).tables(1) for backend in plan.tables(7) if backend.text(0) == _ETHOS_U
    )
    specs = b" ".join(bytes(spec.numbers(1, "B")) for spec in delegate.tables(2)).decode(errors="replace")
    scratch = max((int.from_bytes(value, "little") for value in _SCRATCH.findall(data)), default=0)
    return Program(methods, dict(re.findall(r"--([\w-]+)=([\w-]+)", specs)), scratch)


def _check_length(data: Bytes) -> None:
    """Weights lie in segments after the flatbuffer, so only the header reveals a short copy."""
    if data[8:12] != b"eh00":
        return
    if len(data) < 40:
        raise Damaged("it is cut short inside its header")
    header_size, program_size, segments_at, segments_size = struct.unpack("<IQQQ", data[12:40])
    if header_size < 32:  # An older header, without the segments' size.
        segments = Table.root(data).tables(4)
        segments_size = max((segment.number(0, "Q") + segment.number(1, "Q") for segment in segments), default=0)
    expected = max(program_size, segments_at + segments_size)
    if expected > len(data):
        raise Damaged(f"it is cut short: {len(data):,} of {expected:,} bytes")


def _method(plan: Table) -> Method:
    values = list(plan.tables(2))

    def pick(slot: int) -> tuple[MethodValue, ...]:
        indices = plan.numbers(slot, "i")
        if any(not 0 <= index < len(values) for index in indices):
            raise Damaged("an input or output is not among its method's values")
        return tuple(value_of(values[index]) for index in indices)

    operators = tuple(".".join(filter(None, (operator.text(0), operator.text(1)))) for operator in plan.tables(6))
    return Method(
        name=plan.text(0),
        inputs=pick(3),
        outputs=pick(4),
        operators=operators,
        delegates=tuple(backend.text(0) for backend in plan.tables(7)),
        planned_bytes=sum(plan.numbers(8, "q")[1:]),
        values=len(values),
        longest_topk=max(_topk_lengths(plan, operators, values), default=0),
    )


def _topk_lengths(plan: Table, operators: Sequence[str], values: Sequence[Table]) -> Iterator[int]:
    if _TOPK not in operators:
        return
    for chain in plan.tables(5):
        for instruction in chain.tables(2):
            call = instruction.table(1)
            if instruction.number(0, "B") != _KERNEL_CALL or not call or call.number(0, "i") != operators.index(_TOPK):
                continue
            try:
                tensor, _, dimension = (values[index] for index in call.numbers(1, "i")[:3])
                axis = dimension.table(1)
                yield (value_of(tensor).shape or (1,))[axis.number(0, "q") if axis else 0]
            except (IndexError, ValueError):
                raise Damaged("the arguments of a topk do not suit it") from None


def value_of(value: Table) -> MethodValue:
    kind = _VALUE_KINDS.get(value.number(0, "B"), "list")
    tensor = value.table(1)
    if kind != "tensor" or tensor is None:
        return MethodValue(kind)
    scalar_type = tensor.number(0, "b")
    shape = tensor.numbers(2, "i")
    dim_order = tensor.numbers(3, "B")
    if sorted(dim_order) != list(range(len(shape))) or any(size < 0 for size in shape):
        raise Damaged("a tensor's shape and layout disagree")
    return MethodValue(kind, _DTYPES.get(scalar_type, f"type {scalar_type}"), shape, dim_order)


@dataclass(frozen=True)
class BundledProgram:
    """`sha256` is that of the .pte inside, and `cases` counts them by method."""

    program: Program
    sha256: str
    cases: dict[str, int] = field(hash=False)


def parse_bundle(data: Bytes) -> BundledProgram:
    root = Table.root(data)
    inside = root.data(2)
    cases = {suite.text(0): sum(1 for _ in suite.tables(1)) for suite in root.tables(1)}
    return BundledProgram(parse(inside), hashlib.sha256(inside).hexdigest(), cases)


def parse_arenas(data: Bytes) -> tuple[Arena, ...]:
    return tuple(arena for plan in Table.root(data).tables(1) for arena in _arenas(plan))


def _arenas(plan: Table) -> Iterator[Arena]:
    origins = _origins(plan)
    placed = dict[int, list[PlannedTensor]]()
    for index, value in enumerate(plan.tables(2)):
        tensor = value.table(1) if value.number(0, "B") == _TENSOR else None
        if tensor and (place := tensor.table(6)):
            declared = value_of(value)
            bits = re.search(r"(?<=[a-z])\d+$", dtype := declared.dtype or "")
            placed.setdefault(place.number(0, "I"), []).append(
                PlannedTensor(
                    size=math.prod(declared.shape) * (int(bits[0]) // 8 if bits else 1),
                    offset=place.number(1, "I") | place.number(2, "I") << 32,
                    dtype=dtype,
                    shape=declared.shape,
                    origin=origins.get(index, "state"),
                )
            )
    for number, size in enumerate(plan.numbers(8, "q")):
        if number and size:  # The first is reserved.
            largest = sorted(placed.get(number, ()), key=lambda tensor: -tensor.size)[:_LARGEST]
            yield Arena(method=plan.text(0), id=number, size=size, largest=tuple(largest))


def _origins(plan: Table) -> dict[int, str]:
    """An operator is handed the tensor that it is to write, so the first to name one is the one that makes it."""
    origins = {value: f"input {position}" for position, value in enumerate(plan.numbers(3, "i"))}
    names = {
        _KERNEL_CALL: dict(enumerate(operator.text(0) for operator in plan.tables(6))),
        _DELEGATE_CALL: dict(enumerate(backend.text(0) for backend in plan.tables(7))),
    }
    for chain in plan.tables(5):
        for instruction in chain.tables(2):
            if (kind := instruction.number(0, "B")) in names and (call := instruction.table(1)):
                for value in call.numbers(1, "i"):
                    origins.setdefault(value, names[kind].get(call.number(0, "i"), ""))
    return origins
