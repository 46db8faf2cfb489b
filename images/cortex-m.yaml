# Emulates a Cortex-M55 board with no NPU. pyelftools finds the function whose instructions are counted.
release: bookworm
debs:
  - python3-pyelftools
  - qemu-system-arm
