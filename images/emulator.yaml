# Runs Arm programs and counts their instructions.
release: bookworm
# conda-forge has the QEMU below for amd64 alone.
architecture: amd64
otherwise: emulator-source
debs:
  - python3-pyelftools
  - zstd
conda:
  # Debian's builds either predate SME2 or load no plugins. counter.c follows this version's plugin API.
  - qemu-execve-aarch64 ==10.2.2
without:
  # A runner brings its own C library.
  - kernel-headers_linux-aarch64
  - sysroot_linux-aarch64
  - tzdata
stages:
  - toolchain
guests:
  - run/counter.c
