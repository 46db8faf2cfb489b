# Builds ExecuTorch from a tree, which is mounted. The commit adds its CMake, and its torch for `torchgen` and the
# headers. A Mac gets these same wheels.
release: bookworm
on: toolchain
completes: true
debs:
  - ccache
  - make
  - ninja-build
  - unzip
wheels:
  - pyyaml
  - typing-extensions
  - uv
imports:
  - torchgen.model
  - yaml
