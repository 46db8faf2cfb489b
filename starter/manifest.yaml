# yaml-language-server: $schema=manifest.schema.json
revisions: [v1.5.1]

models:
  # FILE:FUNCTION, relative to this file. It returns the module and a tuple of example inputs.
  model: model.py:build

exports:
  fp32: {backend: xnnpack}
  # int8: {backend: xnnpack, precision: int8}

experiments:
  sme2-on: {preset: linux-arm64, target: qemu}
  sme2-off: {preset: linux-arm64-sme2-off, target: qemu}
  # native: {preset: linux-x86_64, target: container, threads: [1, 4]}

compare:
  - {baseline: sme2-off, candidate: sme2-on}
