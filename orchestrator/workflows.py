"""The Python API: one function for each command that works on a manifest, `analyze` and `check`.

What `__all__` names here, with `orchestrator.results` and `orchestrator.errors`, keeps working from
release to release. Every other module is internal.
"""

from orchestrator.commands.analyze import analyze
from orchestrator.commands.bisect import bisect
from orchestrator.commands.build import build
from orchestrator.commands.bundle import create_bundle, load_bundle
from orchestrator.commands.check import check
from orchestrator.commands.compat import compat
from orchestrator.commands.debug import debug
from orchestrator.commands.diff import diff
from orchestrator.commands.explain import explain
from orchestrator.commands.history import history
from orchestrator.commands.images import pull_images, push_images
from orchestrator.commands.lock import lock
from orchestrator.commands.matrix import matrix
from orchestrator.commands.merge import merge
from orchestrator.commands.mlia import mlia
from orchestrator.commands.pins import pins
from orchestrator.commands.plan import plan
from orchestrator.commands.render import render
from orchestrator.commands.ship import ship
from orchestrator.commands.tune import tune
from orchestrator.commands.verify import verify

__all__ = [
    "analyze",
    "bisect",
    "build",
    "check",
    "compat",
    "create_bundle",
    "debug",
    "diff",
    "explain",
    "history",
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
    "ship",
    "tune",
    "verify",
]
