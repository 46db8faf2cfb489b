# Builds a commit's Python wheel. The commit adds its torch, and what its pyproject.toml needs for building.
release: bookworm
on: toolchain
debs:
  - ccache
  - git
  - make
  - python3-dev
  - unzip
wheels:
  - pip
  - setuptools
  - typing-extensions
  - uv
  - wheel
imports:
  - torch
