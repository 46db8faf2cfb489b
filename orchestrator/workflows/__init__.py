"""The Python API: one function for each command that works on a manifest, and `analyze`.

What `__all__` names here, with `orchestrator.results` and `orchestrator.errors`, keeps working from
release to release. Every other module is internal.
"""

from orchestrator.workflows.bisecting import bisect
from orchestrator.workflows.building import build, lock, render
from orchestrator.workflows.ci.merging import merge
from orchestrator.workflows.crossing import compat
from orchestrator.workflows.debugging import debug
from orchestrator.workflows.embedded.advising import mlia
from orchestrator.workflows.pinning import pins
from orchestrator.workflows.running import matrix
from orchestrator.workflows.sharing.bundling import create_bundle, load_bundle
from orchestrator.workflows.sharing.publishing import pull_images, push_images
from orchestrator.workflows.sharing.verifying import verify
from orchestrator.workflows.surveying import explain, plan
from orchestrator.workflows.traces.analyzing import analyze

__all__ = [
    "analyze",
    "bisect",
    "build",
    "compat",
    "create_bundle",
    "debug",
    "explain",
    "load_bundle",
    "lock",
    "matrix",
    "merge",
    "mlia",
    "pins",
    "plan",
    "pull_images",
    "push_images",
    "render",
    "verify",
]
