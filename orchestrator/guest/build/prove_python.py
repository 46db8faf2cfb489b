"""Proves that the wheel's Python runtime loads on this torch, and asks it what it registers."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

from orchestrator.guest import protocol


def prove(request: dict[str, Any]) -> dict[str, Any]:
    import executorch.version
    import torch

    try:
        from executorch.runtime import Runtime

        runtime = Runtime.get()
        import executorch.kernels.quantized
    except (ImportError, OSError) as error:
        message = f"the Python runtime of {executorch.version.__version__} does not load on torch {torch.__version__}"
        raise protocol.Failure(f"{message}: {str(error)[-200:]}", "Leave `pins.torch` out, to use its own.") from error
    (protocol.OUT / "root/runner").mkdir(parents=True)
    shutil.copyfile(Path(__file__).with_name("python_runner.py"), protocol.OUT / "root/runner/executor_runner")
    return {
        "commit": executorch.version.git_version,
        "backends": sorted(runtime.backend_registry.registered_backend_names),
        "operators": sorted(runtime.operator_registry.operator_names),
        "traces": False,
        "needs_image": True,
        "toolchain": {"torch": str(torch.__version__)},
    }


if __name__ == "__main__":
    protocol.serve(prove)
