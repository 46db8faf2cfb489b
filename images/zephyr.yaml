# Adds west, what Zephyr's build scripts import, and the revision's Zephyr SDK to a `source` image.
release: bookworm
debs:
  - device-tree-compiler
  - gperf
  - xz-utils
wheels:
  - anytree
  - intelhex
  - jsonschema
  - pyelftools
  - west
without:
  - docopt # It has no wheel, and only pykwalify's own command line uses it.
imports:
  - elftools.elf.elffile
  - west.manifest
