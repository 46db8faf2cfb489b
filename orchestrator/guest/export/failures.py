"""Why an export failed: the stage, the model's line, the operator, and what to do about it."""

from __future__ import annotations

import dataclasses
import re
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any, Literal

import torch
from torch.fx.experimental import symbolic_shapes

from orchestrator.guest import protocol
from orchestrator.guest.export import nodes, user_code

Stage = Literal["loading", "tracing", "calibrating", "lowering"]

_LIBRARY = re.compile(r".*-packages/(?!(?:torch|torchao|executorch|sympy|typing_extensions)\b)(.+)")
_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_REMEDIES = {
    "loading": "",
    "tracing": "torch.export must be able to follow that line: keep it to torch's operators, with no NumPy or .item().",
    "calibrating": "Keep that part in fp32 with the export's `modules` or `operators`, or use another `precision`.",
    "lowering": "Write that part with other operators, or try another `backend` or revision.",
}
_ON_DATA = (
    "Choose between values with `torch.where`, or between branches with `torch.cond`. "
    "Where a size depends on the data, use a fixed size and a mask."
)


@dataclass(frozen=True)
class Place:
    """As much as is known of where something happened. `line` is FILE:NUMBER."""

    line: str | None = None
    module: str = ""
    operator: str | None = None

    def __str__(self) -> str:
        """As the start of a message."""
        what = " in ".join(filter(None, (self.operator, self.module and f"'{self.module}'")))
        return "".join(f"{part}: " for part in (self.line, what) if part)

    @property
    def aside(self) -> str:
        """To follow an operator's name."""
        parts = ", ".join(filter(None, (self.line, self.module and f"in '{self.module}'")))
        return f" ({parts})" if parts else ""


def place_of(node: Any) -> Place:
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    return Place(_line(frames), nodes.module(node), nodes.operator(node))


def _line(frames: Sequence[tuple[str, Any]]) -> str | None:
    """The innermost of the user's own. A model that is all a library's has that library's."""
    root = f"{user_code.ROOT}/"
    own = [f"{file.removeprefix(root)}:{number}" for file, number in frames if file.startswith(root)]
    libraries = [f"{found[1]}:{number}" for file, number in frames if (found := _LIBRARY.match(file))]
    return next(reversed(own or libraries), None)


def _place_in(stack: Iterable[tuple[FrameType, int]], model: Any) -> Place:
    """`stack` is outermost first. Whatever works on a graph or an operator has it in a local variable."""
    frames = list(stack)
    names = {id(part): name for name, part in model.named_modules()} if model is not None else {}
    module = ""
    operator = None
    node = None
    for frame, _ in frames:
        variables = frame.f_locals
        module = names.get(id(variables.get("self")), module)
        if not operator and isinstance(function := variables.get("func"), torch._ops.OpOverload):
            operator = function._schema.name
        for value in map(variables.get, ("node", "n")):
            if isinstance(value, torch.fx.Node) and nodes.operator(value) and value.meta.get("stack_trace"):
                node = value
    if node is not None:
        return place_of(node)
    return Place(_line([(frame.f_code.co_filename, number) for frame, number in frames]), module, operator)


@contextmanager
def blaming(what: str, remedy: str = "") -> Iterator[None]:
    """Any error inside becomes a Failure that starts with `what`."""
    try:
        yield
    except protocol.Failure:
        raise
    except (Exception, SystemExit) as error:
        _check_memory(error)
        raise protocol.Failure(f"{what}: {user_code.describe(error)}", remedy) from error


@contextmanager
def stage(name: Stage, model: Any = None) -> Iterator[None]:
    """Any error inside becomes a Failure that says where it arose. With `model`, that includes the layer."""
    try:
        yield
    except protocol.Failure:
        raise
    except (Exception, SystemExit) as error:
        _check_memory(error)
        cause = user_code.unwrapped(error)
        place = _place_in(traceback.walk_tb(cause.__traceback__), model)
        if isinstance(cause, symbolic_shapes.GuardOnDataDependentSymNode):
            place = dataclasses.replace(place, operator=place.operator or "aten::item")
            message = "what happens next depends on a tensor's values, and an exported graph is fixed"
            raise protocol.Failure(f"{name} failed: {place}{message}", _ON_DATA) from error
        raise protocol.Failure(f"{name} failed: {place}{user_code.summary(cause)}", _REMEDIES[name]) from error


def _check_memory(error: BaseException) -> None:
    if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
        raise protocol.Failure(
            f"the export ran out of memory: {user_code.describe(error)}", "Raise ORCHESTRATOR_MEMORY, or lower --jobs."
        ) from error


@contextmanager
def watching_sizes(model: Any, ranges: Mapping[str, Mapping[str, Any]]) -> Iterator[None]:
    """Names the layer that keeps a dimension of `ranges` from varying. torch says only that something did."""
    guards: list[tuple[Any, Place]] = []
    log_guard = symbolic_shapes.ShapeEnv._log_guard

    def note(environment: Any, prefix: str, guard: Any, *arguments: Any, **keywords: Any) -> None:
        if _narrows(guard, ranges):
            stack = list(traceback.walk_stack(sys._getframe()))
            guards.append((guard, _place_in(reversed(stack), model)))
        log_guard(environment, prefix, guard, *arguments, **keywords)

    symbolic_shapes.ShapeEnv._log_guard = note
    try:
        yield
    except Exception as error:
        kinds = (type(error), type(error.__context__))
        if not guards or symbolic_shapes.ConstraintViolationError not in kinds:
            raise
        fixing = [(guard, place) for guard, place in guards if guard.is_Equality and guard.lhs.is_Symbol]
        guard, place = (fixing or guards)[0]
        condition = guard.subs({symbol: type(symbol)("size") for symbol in guard.free_symbols})
        what = f"fixes a dynamic size at {guard.rhs}" if fixing and guard.rhs.is_number else f"requires {condition}"
        raise protocol.Failure(
            f"tracing failed: {place}this {what}, but `dynamic` lets {' and '.join(map(repr, ranges))} vary",
            "Remove that dimension from the model's `dynamic` and pad the inputs, or give it a `min`, `max` and "
            "`multiple_of` that suit. A recurrent layer can instead take one step a call, with its state in buffers.",
        ) from error
    finally:
        symbolic_shapes.ShapeEnv._log_guard = log_guard


def _narrows(guard: Any, ranges: Mapping[str, Mapping[str, Any]]) -> bool:
    """Whether it rules out a size at either end of a range. torch takes all sizes to be 2 or more."""
    for limits in ranges.values():
        step = limits["multiple_of"]
        least = max(limits["min"], 2 * step)
        for size in (least, min(least + step, limits["max"]), limits["max"]):
            if guard.subs(dict.fromkeys(guard.free_symbols, size)) == False:  # noqa: E712 - It may be symbolic.
                return True
    return False
