"""Lets torchvision be imported where its compiled operators do not load.

The usual wheel of torchvision links to CUDA, which the CPU build of torch lacks. Its models and transforms are plain
Python, and timm and transformers import them. But the import fails when it describes two of the absent operators.
"""

from __future__ import annotations

import sys

_DESCRIBED = ("nms", "qnms")


class _Hook:
    """It finds nothing, and only acts just before the module that would fail."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name != "torchvision._meta_registrations":
            return
        import torch

        for operator in _DESCRIBED:
            if not hasattr(torch.ops.torchvision, operator):
                schema = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
                torch.library.define(f"torchvision::{operator}", schema)


def allow_import() -> None:
    if not any(isinstance(finder, _Hook) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Hook())
