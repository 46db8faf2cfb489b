# Emulates a Cortex-M55 board with no NPU.
release: bookworm
debs:
  - qemu-system-arm
