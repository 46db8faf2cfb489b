"""The partitioners for Core ML, MPS and Vulkan. Each takes a module in fp32, and is told whether to compute in fp16."""

from __future__ import annotations

import importlib
from typing import Any


def _of(module: str) -> Any:
    return importlib.import_module(f"executorch.{module}")


def _coreml(is_fp16: bool) -> Any:
    tools = importlib.import_module("coremltools")
    specs = _of("backends.apple.coreml.compiler").CoreMLBackend.generate_compile_specs(
        compute_precision=tools.precision.FLOAT16 if is_fp16 else tools.precision.FLOAT32,
        minimum_deployment_target=tools.target.iOS17,  # It is macOS 14, which our presets build for.
    )
    # Core ML holds state only from iOS 18.
    return _of("backends.apple.coreml.partition").CoreMLPartitioner(compile_specs=specs, take_over_mutable_buffer=False)


def _mps(is_fp16: bool) -> Any:
    spec = _of("exir.backend.backend_details").CompileSpec("use_fp16", bytes([is_fp16]))
    return _of("backends.apple.mps.partition.mps_partitioner").MPSPartitioner([spec])


def _vulkan(is_fp16: bool) -> Any:
    options = {"force_fp16": True} if is_fp16 else {}
    return _of("backends.vulkan.partitioner.vulkan_partitioner").VulkanPartitioner(options)


PARTITIONERS = {"coreml": _coreml, "mps": _mps, "vulkan": _vulkan}
