# yaml-language-server: $schema=manifest.schema.json
#
# Upstream's main, built from source with its own NDK: what does SME2 save on the attached phone, and with which kernels?
# `orchestrator build` needs no phone.
revisions: [main]

models:
  mobilenet_v2: models/mobilenet_v2.py:build

exports:
  fp32: {backend: xnnpack}

experiments:
  sme2-on: {preset: android-arm64-v9a, target: adb}
  sme2-off: {preset: android-arm64-v9a-sme2-off, target: adb}
  kernels-on: {preset: android-arm64-v9a-xnnlog, target: adb, mode: xnntrace}
  kernels-off: {preset: android-arm64-v9a-sme2-off-xnnlog, target: adb, mode: xnntrace}

compare:
  - {baseline: sme2-off, candidate: sme2-on}
