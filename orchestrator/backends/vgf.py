"""Arm's VGF, for the ML extensions of Vulkan."""

from __future__ import annotations

from orchestrator.backends.tosa import Tosa


class Vgf(Tosa):
    name = "vgf"
    delegate = "VgfBackend"
    cmake_option = "EXECUTORCH_BUILD_VGF"
    layer = "vgf"
    layer_tools = (("model-converter", "ai-ml-sdk-model-converter"),)
