"""What each backend's export can do. The user's own partitioner can do all that the portable kernels can."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.errors import suggest
from orchestrator.manifest.document import Refusal

QNN_LIBRARIES = "lib/x86_64-linux-clang"
QUANTIZED = ("int8", "int8-dynamic", "int4")
PRECISIONS = ("fp32", "fp16", *QUANTIZED)  # From the finest to the coarsest.
_MIXED = ("granularity", "modules", "operators")


@dataclass(frozen=True)
class Backend:
    """The first of `precisions` is the default. `lacks` are keys of an export or a model that it cannot honour.

    One that is `alone` has a pipeline of its own, which no other partitioner can join. Its export needs
    `packages` beside the usual ones.
    """

    precisions: tuple[str, ...]
    lacks: tuple[str, ...] = ()
    alone: bool = False
    is_arms: bool = False
    packages: tuple[str, ...] = ()


def _arms(*precisions: str, lacks: tuple[str, ...] = ()) -> Backend:
    return Backend(precisions, ("modules", "operators", "methods", "dynamic", "weights", *lacks), True, True)


BACKENDS = {
    "portable": Backend(PRECISIONS[:-1], alone=True),
    "xnnpack": Backend(PRECISIONS),
    "coreml": Backend(("fp32", "fp16"), (*_MIXED, "weights"), packages=("coremltools==9.0",)),
    "mps": Backend(("fp32", "fp16"), (*_MIXED, "weights", "dynamic")),
    "vulkan": Backend(("fp32", "fp16"), (*_MIXED, "weights")),
    "qnn": Backend(("fp16", "int8"), ("modules", "operators", "weights", "dynamic", "methods", "passes"), True),
    "ethos-u": _arms("int8"),
    "tosa": _arms("fp32", "int8"),
    "vgf": _arms("fp32", "int8"),
    "cortex-m": _arms("int8", lacks=("granularity",)),
}


def name(typed: str) -> str:
    """One of `BACKENDS` in any case, or the user's own FILE.py:NAME."""
    if (plain := typed.strip().lower()) in BACKENDS:
        return plain
    if ".py" not in typed:
        raise Refusal(f"it cannot be '{typed}'", suggest(typed, BACKENDS))
    return typed.strip()


def lacking(names: Sequence[str], key: str) -> str | None:
    """The first of them that cannot honour the key."""
    return next((each for each in names if each in BACKENDS and key in BACKENDS[each].lacks), None)


def without(names: Sequence[str], precision: str) -> str | None:
    """The first of them that has no such precision."""
    known = [each for each in names if each in BACKENDS] or names[:1]
    return next((each for each in known if precision not in precisions(each)), None)


def packages(names: Sequence[str]) -> list[str]:
    return [package for each in names if each in BACKENDS for package in BACKENDS[each].packages]


def precisions(backend: str) -> tuple[str, ...]:
    return BACKENDS.get(backend, BACKENDS["portable"]).precisions
