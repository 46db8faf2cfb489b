"""Takes a model as its author hands it over, and gives it the form that a runner needs: tensors in, tensors out."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils import _pytree as pytree

from orchestrator.guest import protocol, tensors
from orchestrator.guest.export import nodes, state, user_code

_PLAIN_VALUES = (torch.Tensor, bool, int, float, str, type(None), torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclass(frozen=True)
class Example:
    """The last of `inputs` are passed by the names in `keywords`. `settings` are keywords that hold no tensor."""

    inputs: tensors.Inputs
    keywords: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)


def build(function: Mapping[str, str]) -> tuple[Any, Example]:
    """The module is in eval mode, and otherwise as the user's function made it."""
    name = function["name"]
    if name:
        maker = user_code.function(function["file"], name)
        if user_code.WEIGHTS.is_dir() and not user_code.takes_weights(maker):
            raise protocol.Failure(f"{name}() takes no weights", "Give it a parameter `weights: Path`.")
        built = maker()
    else:  # The convention of Arm's compiler.
        built = [user_code.function(function["file"], part) for part in ("ModelUnderTest", "ModelInputs")]
    is_a_pair = isinstance(built, tuple | list) and len(built) in (2, 3)
    if not (is_a_pair and isinstance(built[0], torch.nn.Module | torch.export.ExportedProgram)):
        raise protocol.Failure(f"{name}() returned a {type(built).__name__}, not (module, example inputs)")
    module, *given = built
    if isinstance(module, torch.export.ExportedProgram):
        module = module.module(check_guards=False)
    for part in module.modules():
        if isinstance(part, torch.fx.GraphModule):
            _allow_eval(part)
    # XNNPACK chooses its own layout for weights, and refuses those that `.to(channels_last)` has turned.
    for weight in (*module.parameters(), *module.buffers()):
        if type(weight.data) is torch.Tensor and weight.dim() == 4:
            weight.data = weight.data.contiguous()
    module.eval()
    module.requires_grad_(False)
    return module, example_of(name, *given)


def _allow_eval(traced: Any) -> None:
    """Its mode was fixed when it was traced, so torch makes it refuse `eval`, even as a part of another module."""
    if node := next(filter(nodes.is_training, traced.graph.nodes), None):
        raise protocol.Failure(
            f"the model was traced in training mode, as its {nodes.operator(node)} shows",
            "Call eval() on it before torch.export.export.",
        )
    for method in ("train", "eval"):
        vars(traced).pop(method, None)


def example_of(origin: str, positional: Any, named: Any = None) -> Example:
    """From a tensor, a tuple, a mapping of keywords, or a tuple and such a mapping. `origin` names their function."""
    if isinstance(positional, Mapping) and named is None:
        return example_of(origin, (), positional)
    if isinstance(positional, torch.Tensor):
        positional = (positional,)
    if not isinstance(positional, tuple | list):
        raise protocol.Failure(f"{origin}() gave a {type(positional).__name__} for inputs, not a tuple or a dict")
    if not isinstance(named, Mapping | None):
        raise protocol.Failure(f"{origin}() gave a {type(named).__name__} for keyword inputs, not a dict")
    named = dict(named or {})
    _register_containers([positional, named])
    keywords = [key for key, value in named.items() if any(map(torch.is_tensor, tensors.leaves(value)))]
    inputs = (*positional, *(named.pop(key) for key in keywords))
    return Example(tensors.mapped(tensors.in_runtime_layout, inputs), keywords, named)


def _register_containers(value: Any) -> None:
    """torch looks into a dataclass, and can save a named tuple, only if it has been told of the class."""
    kind = type(value)
    name = f"{kind.__module__}.{kind.__qualname__}"
    members: Iterable[Any] = ()
    if dataclasses.is_dataclass(kind):
        members = [getattr(value, member.name) for member in dataclasses.fields(kind)]
        if kind not in pytree.SUPPORTED_NODES:
            torch.export.register_dataclass(kind, serialized_type_name=name)
    elif isinstance(value, Mapping):
        members = value.values()
    elif isinstance(value, tuple | list):
        members = value
        if hasattr(kind, "_fields") and kind not in pytree.SUPPORTED_NODES:
            pytree._register_namedtuple(kind, serialized_type_name=name)
    for member in members:
        _register_containers(member)


class _Method(torch.nn.Module):  # type: ignore[misc]
    """torch.export calls only `forward`. This has another one, and the module's own weights under their own names."""

    def __init__(self, module: Any, forward: Callable[..., Any]) -> None:
        super().__init__()
        shared = ("_parameters", "_buffers", "_non_persistent_buffers_set", "_modules")
        self.__dict__.update({name: vars(module)[name] for name in shared}, forward=forward, training=False)


def method(module: Any, name: str, example: Example) -> Any:
    """A module that runs this method. It takes `example.inputs` in order, and returns tensors in plain containers."""
    member = getattr(module, name)
    call = module if name == "forward" else member
    count = len(example.inputs) - len(example.keywords)
    if example.keywords:
        _check_keywords(name, member, example)

    def unchanged(inputs: tensors.Inputs) -> Any:
        return call(*inputs[:count], **dict(zip(example.keywords, inputs[count:], strict=True)), **example.settings)

    with state.kept(module), torch.no_grad():
        is_plain = _is_plain(unchanged(tensors.copied(example.inputs)))
    if is_plain and name == "forward" and not (example.keywords or example.settings):
        return module

    def forward(*inputs: Any) -> Any:
        return unchanged(inputs) if is_plain else tuple(_values(unchanged(inputs), set()))

    forward.__signature__ = _signature(member, count, example.keywords)  # type: ignore[attr-defined]
    return _Method(module, forward)


def _check_keywords(name: str, member: Any, example: Example) -> None:
    try:
        inspect.signature(member).bind_partial(**dict.fromkeys([*example.keywords, *example.settings]))
    except TypeError as error:
        raise protocol.Failure(
            f"the example's keywords do not suit {name}(): it {error}",
            "A dict of inputs is passed as keywords. To pass it as one input, put it in a tuple.",
        ) from None


def _signature(member: Any, count: int, keywords: Sequence[str]) -> inspect.Signature:
    """With a name for every input, by which `dynamic` and samples can refer to it."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    own = [name for name, parameter in inspect.signature(member).parameters.items() if parameter.kind <= kind]
    names = [*own[:count], *(f"input_{position}" for position in range(len(own), count)), *keywords]
    return inspect.Signature([inspect.Parameter(name, kind) for name in names])


def _is_plain(output: Any) -> bool:
    """Whether ExecuTorch can describe it, with no class of the user's or of a library's."""
    if type(output) in (tuple, list):
        return all(map(_is_plain, output))
    if type(output) is dict:
        return all(map(_is_plain, output.values()))
    return isinstance(output, _PLAIN_VALUES)


def _values(output: Any, seen: set[int]) -> Iterator[Any]:
    """In the order of fields, keys or attributes, and without None. Of any other object, only its tensors count."""
    if isinstance(output, _PLAIN_VALUES):
        yield from () if output is None else (output,)
    elif isinstance(output, Mapping | tuple | list):
        for item in output.values() if isinstance(output, Mapping) else output:
            yield from _values(item, seen)
    elif dataclasses.is_dataclass(output):
        yield from _values([getattr(output, member.name) for member in dataclasses.fields(output)], seen)
    elif not pytree.tree_is_leaf(output):
        yield from _values(tensors.leaves(output), seen)
    elif id(output) not in seen and not callable(output):
        seen.add(id(output))
        yield from filter(torch.is_tensor, _values(getattr(output, "__dict__", None), seen))


def is_quantized(module: Any) -> bool:
    """By PT2E, which leaves a graph with conversions in it, or by torchao, which leaves weights of its own classes."""
    graphs = [part.graph for part in module.modules() if isinstance(part, torch.fx.GraphModule)]
    if any("dequantize" in (nodes.operator(node) or "") for graph in graphs for node in graph.nodes):
        return True
    return any(type(weight).__module__.startswith("torchao.") for weight in module.parameters())
