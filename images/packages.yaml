# Adds a model's own `packages` to an export image.
release: bookworm
wheels:
  - uv
without:
  - executorch # The image below has it, or the revision's tree is mounted.
