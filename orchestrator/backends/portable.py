"""No delegate: the runtime's own kernels run every operator."""

from __future__ import annotations

from orchestrator.backends.backend import Backend


class Portable(Backend):
    name = "portable"
    takes_llm_config = True
    precisions = ("fp32", "fp16", "int8", "int8-dynamic")
    not_in_a_list = "What no delegate takes falls to it anyway."
    runs_on_firmware = True
