# Adds one compiler for one machine to a `source` image. pins/compilers.py names its conda packages.
release: bookworm
debs:
  - zstd
without:
  - tzdata
