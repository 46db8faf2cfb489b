# yaml-language-server: $schema=manifest.schema.json
#
# This cell fails on purpose. `orchestrator debug manifests/debug.yaml` names the operator that its pass breaks.
revisions: [v1.5.1]

models:
  model: custom/model.py:build

exports:
  spoilt: {backend: xnnpack, passes: custom/passes.py:SineBySmallAngles}

experiments:
  arm: {preset: linux-arm64, target: qemu, sources: custom/squash.cpp}
