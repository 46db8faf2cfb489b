"""No delegate: the runtime's own kernels run every operator."""

from __future__ import annotations

from typing import Any

from orchestrator.guest.backends import Lowering


class PortableLowering(Lowering):
    def partitioners(self) -> list[Any]:
        return []


LOWERING = PortableLowering
