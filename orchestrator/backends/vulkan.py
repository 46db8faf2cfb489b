"""Vulkan, on a GPU."""

from __future__ import annotations

from orchestrator.backends.backend import Backend


class Vulkan(Backend):
    name = "vulkan"
    precisions = ("fp32", "fp16")
    lacks = ("granularity", "modules", "operators", "weights")
    delegate = "VulkanBackend"
    cmake_option = "EXECUTORCH_BUILD_VULKAN"
