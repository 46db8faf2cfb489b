"""Refuses a .pte and a runner that do not belong together, before anything runs."""

from __future__ import annotations

from collections.abc import Sequence

from orchestrator.errors import Failure
from orchestrator.formats.pte import Program
from orchestrator.results import Mode
from orchestrator.steps.runner import Built
from orchestrator.store.blobs import Blobs

_QUANTIZE = "quantized_decomposed::quantize_per_tensor.out"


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


def check_needs(program: Program, runner: Built, blobs: Blobs) -> None:
    if backends := runner.lacks(program.main.delegates, blobs):
        hint = "Set EXECUTORCH_BUILD_XNNPACK=ON in the preset, or export" if "XnnpackBackend" in backends else "Export"
        raise Failure(f"the runner lacks the backend {', '.join(backends)}", f"{hint} with another backend.")
    if operators := runner.lacks(program.main.operators, blobs):
        remedy = "No build option supplies it: use other operators in the model, or a newer revision."
        if any(name.startswith("quantized_decomposed::") for name in operators) and runner.lacks([_QUANTIZE], blobs):
            remedy = "Set EXECUTORCH_BUILD_KERNELS_QUANTIZED=ON in the preset."
        raise Failure(f"the runner lacks the operator{'s' * (len(operators) > 1)} {', '.join(operators)}", remedy)


def check_mode(mode: Mode, runner: Built) -> None:
    """Logging kernels slows a runner, so one that does is never timed."""
    if mode == "xnntrace" and not runner.logs_kernels:
        raise Failure("this runner does not log its kernels", "Use a preset that ends in -xnnlog.")
    if mode == "timing" and runner.logs_kernels:
        remedy = "Set `mode: xnntrace`. A Debug build logs them too: for that, set CMAKE_BUILD_TYPE to Release."
        raise Failure("this runner logs its kernels, which would distort a timing", remedy)
