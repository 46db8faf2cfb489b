# Compiles QEMU's user mode, for `emulator-source`. Only the finished program is kept.
release: bookworm
on: toolchain
debs:
  - libglib2.0-dev
  - make
  - ninja-build
  - python3-venv
  - xz-utils
wheels:
  # The versions that QEMU's configure asks for.
  - meson==1.9.0
  - pycotap==1.3.1
sources:
  # The version of emulator.yaml, so that all hosts count alike.
  - name: qemu
    version: "1:10.2.2+ds-1"
    file: pool/main/q/qemu/qemu_10.2.2+ds.orig.tar.xz
    sha256: be05230fe47a6937cd29f28f562932c8125f9c93c2a82c625198f7a4aa601dfb
    size: 38669728
