# Adds what building a commit's Python wheel takes to a `source` image. The commit adds what its pyproject.toml needs.
release: bookworm
debs:
  - git
  - python3-dev
wheels:
  - pip
  - setuptools
  - wheel
imports:
  - torch
