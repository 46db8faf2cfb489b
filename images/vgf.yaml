# Adds Arm's model converter to an export image. The revision names its version.
release: bookworm
stages:
  - glibc
