"""Vulkan, on a GPU."""

from __future__ import annotations

from typing import Any

from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner

from orchestrator.guest.backends import Lowering


class VulkanLowering(Lowering):
    halves_the_module = False

    def partitioner(self) -> Any:
        return VulkanPartitioner({"force_fp16": True} if self.is_fp16 else {})


LOWERING = VulkanLowering
