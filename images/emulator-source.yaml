# The emulator for a host that conda-forge has no such QEMU for.
release: bookworm
debs:
  - libglib2.0-0
  - python3-pyelftools
stages:
  - toolchain
  - qemu
guests:
  - run/counter.c
