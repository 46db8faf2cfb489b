"""How large firmware's two memory pools must be for a program, which is otherwise found by trial."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from orchestrator.formats.pte import Program

# Beside its tensors' data, a loaded method holds a record for each value, and its instructions and delegates.
_PER_VALUE = 192
_SPARE = 4096
_CMSIS_NN_SCRATCH = 32 << 10  # Older revisions take it at run time. This serves 3x3 kernels over 900 channels.
_PER_SORTED_ELEMENT = 16  # `topk`, alone of the portable kernels for inference, takes scratch memory.
_WIDTHS = {"bool": 1, "uint8": 1, "int8": 1, "int16": 2, "float16": 2, "bfloat16": 2, "int32": 4, "float32": 4}


@dataclass(frozen=True)
class Pools:
    """In bytes. `temporary` is what one kernel or one call into the NPU may use."""

    method: int
    temporary: int


def needed(program: Program) -> Pools:
    main = program.main
    inputs = sum(math.prod(value.shape) * _WIDTHS.get(value.dtype or "", 8) for value in main.inputs)
    method = main.planned_bytes + inputs + main.values * _PER_VALUE
    scratch = [program.npu_scratch, main.longest_topk * _PER_SORTED_ELEMENT]
    if any(re.match(r"cortex_m::.*(conv|linear|pool|matmul)", operator) for operator in main.operators):
        scratch.append(_CMSIS_NN_SCRATCH)
    return Pools(_whole(method), _whole(max(scratch)))


def _whole(size: int) -> int:
    return math.ceil(size / 1024) * 1024 + _SPARE
