# Adds the revision's GNU Arm toolchain to a `source` image.
release: bookworm
debs:
  - patch
  - xz-utils
wheels:
  - pyelftools
imports:
  - elftools.elf.elffile
