"""Refuses a .pte and a runner that do not belong together, before anything runs."""

from __future__ import annotations

from collections.abc import Sequence

from orchestrator.backends import BACKENDS
from orchestrator.errors import Failure
from orchestrator.manifest.models import GivenModel
from orchestrator.results import Mode
from orchestrator.steps import provenance
from orchestrator.steps.export import Exported
from orchestrator.steps.runner import BuiltRunner
from orchestrator.store.blobs import Blobs
from orchestrator.store.local import Store

_QUANTIZE = "quantized_decomposed::quantize_per_tensor.out"
_EXECUTORCHS = ("aten::", "cortex_m::", "dim_order_ops::", "executorch_prim::", "quantized_decomposed::", "torchao::")
_REPLACE = "Replace it in the model, try a newer revision, or add a kernel for it with the experiment's `sources`."
_OPTIONS = {backend.delegate: backend.cmake_option for backend in BACKENDS.values() if backend.cmake_option}


def origins(model: GivenModel, sha256: str, store: Store) -> list[str]:
    """The commits that exported a given .pte, as far as the store or the files beside it tell."""
    beside = model.shipment.commit if model.shipment else provenance.commit_beside(model.path, sha256)
    return list(dict.fromkeys(filter(None, [*store.origins(sha256), beside])))


def check_origin(origins: Sequence[str], commit: str, allow_mismatch: bool) -> str | None:
    """For a given .pte, which records no revision itself. Returns what the user must be told of it."""
    if commit in origins:
        return None
    if not origins:
        return "The .pte is of unknown origin: nothing shows that it suits this runner's commit."
    mismatch = f"the .pte was exported at commit {' and '.join(origins)}, and the runner is from commit {commit}"
    if allow_mismatch:
        return f"Deliberate mismatch: {mismatch}."
    raise Failure(
        f"refused: {mismatch}", "Export the model at this revision, or set `allow_mismatch: true` in the experiment."
    )


def check_supported(model: Exported) -> None:
    """For a cell that has no kernels but ExecuTorch's own. It needs no runner to be built."""
    if model.unsupported:
        raise Failure(f"lowering failed: ExecuTorch has no kernel for {', '.join(model.unsupported)}", _REPLACE)


def check_needs(model: Exported, runner: BuiltRunner, blobs: Blobs) -> None:
    """Of the methods that are to run."""
    methods = [case.method for case in model.cases] or [model.program.main]
    backends = runner.lacks({name for method in methods for name in method.delegates}, blobs)
    operators = runner.lacks({name for method in methods for name in method.operators}, blobs)
    if not (backends or operators):
        return
    if backends and backends[0] in _OPTIONS:
        remedy = f"Set {_OPTIONS[backends[0]]}=ON in the preset, export with another backend, or use `target: export`."
    elif backends or not all(name.startswith(_EXECUTORCHS) for name in operators):
        remedy = "If it is your own, name its C++ in the experiment's `sources`."
    elif any(name.startswith("quantized_decomposed::") for name in operators) and runner.lacks([_QUANTIZE], blobs):
        remedy = "Set EXECUTORCH_BUILD_KERNELS_QUANTIZED=ON in the preset."
    else:
        remedy = f"No build option supplies it. {_REPLACE}"
    operators = [f"{name}{model.places.get(name, '')}" for name in operators]
    lacking = [
        f"the {kind}{'s' * (len(names) > 1)} {', '.join(names)}"
        for kind, names in (("backend", backends), ("operator", operators))
        if names
    ]
    raise Failure(f"the runner lacks {' and '.join(lacking)}", remedy)


def check_mode(mode: Mode, runner: BuiltRunner) -> None:
    """Logging kernels slows a runner, so one that does is never timed."""
    if mode == "xnntrace" and not runner.logs_kernels:
        raise Failure("this runner does not log its kernels", "Use a preset that ends in -xnnlog.")
    if mode == "timing" and runner.logs_kernels:
        remedy = "Set `mode: xnntrace`. A Debug build logs them too: for that, set CMAKE_BUILD_TYPE to Release."
        raise Failure("this runner logs its kernels, which would distort a timing", remedy)
