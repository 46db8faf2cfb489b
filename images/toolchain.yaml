# Compiles runners for both architectures, on either.
release: bookworm
debs:
  - g++
  - g++-aarch64-linux-gnu [amd64]
  - g++-x86-64-linux-gnu [arm64]
