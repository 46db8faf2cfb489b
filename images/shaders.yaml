# Adds glslc to a source image, for the Vulkan backend. The NDK's and Debian's are too old for its shaders.
release: bookworm
debs:
  - zstd
conda:
  - shaderc >=2025.3
