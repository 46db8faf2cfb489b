"""The operators that no delegate took: where the model uses each, and which of them ExecuTorch cannot run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import executorch
import torch
import yaml

from orchestrator.guest import protocol, tensors
from orchestrator.guest.export import failures, nodes

_TABLE = "kernels/portable/functions.yaml"
_ONLY_OPTIMIZED = ("aten::_fft_c2r.out", "aten::_fft_r2c.out", "aten::linear.out")  # A wheel has no table of these.


@dataclass(frozen=True)
class _Use:
    """`kernel` is the operator's out variant, if it has one. A runtime is meant to have all that are `standard`."""

    operator: str
    kernel: str | None
    standard: bool
    place: failures.Place
    is_unbounded: bool


class Survey:
    """`read` the Edge program, inside `explaining`."""

    def __init__(self) -> None:
        self._uses: list[_Use] = []

    def read(self, edge: Any) -> None:
        for method in sorted(edge.methods):
            for backend, node in nodes.walk(edge.exported_program(method).graph_module):
                if not backend and hasattr(node.target, "to_out_variant") and _results(node):
                    self._uses.append(_use(node))

    @property
    def places(self) -> dict[str, str]:
        """For each kernel, where it is first needed, in words that follow its name."""
        return {use.kernel: use.place.aside for use in reversed(self._uses) if use.kernel}

    @property
    def unsupported(self) -> list[str]:
        """Empty unless one of them is outside the standard set, which a runtime might get from elsewhere."""
        if all(use.standard for use in self._uses):
            return []
        lacking = self._without_a_kernel()
        return [] if all(use.standard for use in lacking) else _described(lacking)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """ExecuTorch stops at the first kind of fault, and names no line. This names all that it would meet."""
        try:
            yield
        except (protocol.Failure, MemoryError):
            raise
        except Exception as error:
            formless = [use for use in self._uses if not use.kernel]
            unbounded = [use for use in self._uses if use.is_unbounded]
            if not (formless or unbounded):
                raise
            causes = []
            remedy = "Replace it in the model, or add a kernel for it with an experiment's `sources`."
            if lacking := [*formless, *self._without_a_kernel()]:
                causes.append(f"ExecuTorch has no kernel for {', '.join(_described(lacking))}")
            if formless:
                remedy += " An operator that has no `.out` form needs one in the model's Python first."
            if unbounded:
                causes.append(f"the data decides the size of {', '.join(_described(unbounded))}, with no limit")
                remedy += " To limit a size, pass `output_size`, or state the limit with `torch._check`."
            raise protocol.Failure(f"lowering failed: {'; '.join(causes)}", remedy) from error

    def _without_a_kernel(self) -> list[_Use]:
        """Only ATen's own. Without the revision's table, it is left to the runner to say."""
        tables = [path for folder in executorch.__path__ if (path := Path(folder, _TABLE)).is_file()]
        if not tables:
            return []
        entries = (entry.get("op") or entry["func"] for entry in yaml.safe_load(tables[0].read_bytes()))
        known = {*_ONLY_OPTIMIZED, *(f"aten::{entry.partition('(')[0]}" for entry in entries)}
        return [use for use in self._uses if use.kernel and use.kernel.startswith("aten::") and use.kernel not in known]


def _results(node: Any) -> list[Any]:
    return [value for value in tensors.leaves(node.meta.get("val")) if isinstance(value, torch.Tensor)]


def _use(node: Any) -> _Use:
    operator = nodes.operator(node) or ""
    try:
        schema = node.target.to_out_variant()._schema
        kernel = f"{schema.name}.{schema.overload_name}"
    except RuntimeError:
        kernel = None
    is_core = bool({torch.Tag.core, torch.Tag.view_copy} & set(node.target.tags))
    return _Use(
        operator=operator,
        kernel=kernel,
        standard=is_core or not operator.startswith("aten::"),
        place=failures.place_of(node),
        is_unbounded=_is_unbounded(node) and not any(map(_is_unbounded, node.all_input_nodes)),
    )


def _is_unbounded(node: Any) -> bool:
    sizes = [size.node for value in _results(node) for size in value.shape if isinstance(size, torch.SymInt)]
    return any(not size.shape_env.bound_sympy(size.expr).upper.is_Integer for size in sizes)


def _described(uses: list[_Use]) -> list[str]:
    """Each operator once, at its first use."""
    first: dict[str, _Use] = {}
    for use in uses:
        first.setdefault(use.operator, use)
    return [f"{use.operator}{use.place.aside}" for use in first.values()]


def random_operators(exported: Any) -> list[str]:
    """Those that draw random numbers, each with its place. No runner draws the same ones as the eager model."""
    found: dict[str, None] = {}
    for _, node in nodes.walk(exported.graph_module):
        if torch.Tag.nondeterministic_seeded not in node.target.tags:
            continue
        arguments = node.target._schema.arguments
        given = {argument.name: argument.default_value for argument in arguments}
        given |= dict(zip(given, node.args, strict=False)) | node.kwargs
        switches = [given[name] for name in ("train", "training", "p", "dropout", "dropout_p") if name in given]
        if all(switch is None or isinstance(switch, torch.fx.Node) or switch for switch in switches):
            found[f"{nodes.operator(node)}{failures.place_of(node).aside}"] = None
    return list(found)
