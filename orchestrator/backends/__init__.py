"""What an export is lowered to. A new backend is one file here, one in guest/backends/, and one line in `BACKENDS`."""

from __future__ import annotations

from collections.abc import Sequence

from orchestrator.backends import coreml, cortex_m, ethos_u, mps, portable, qnn, tosa, vgf, vulkan, xnnpack
from orchestrator.backends.backend import Backend

BACKENDS: dict[str, Backend] = {
    backend.name: backend
    for backend in (
        portable.Portable(),
        xnnpack.Xnnpack(),
        coreml.CoreMl(),
        mps.Mps(),
        vulkan.Vulkan(),
        qnn.Qnn(),
        ethos_u.EthosU(),
        tosa.Tosa(),
        vgf.Vgf(),
        cortex_m.CortexM(),
    )
}


def among(names: Sequence[str]) -> list[Backend]:
    """Those of an export's `backend` that are in the table. The others are partitioners of the user's."""
    return [BACKENDS[name] for name in names if name in BACKENDS]


def precisions(name: str) -> tuple[str, ...]:
    """The first is the default. A partitioner of the user's has those of the portable kernels."""
    return BACKENDS[name].precisions if name in BACKENDS else portable.Portable.precisions
