# yaml-language-server: $schema=manifest.schema.json
#
# What does SME2 save? Arm instructions per inference with it on and off, counted under emulation.
revisions: [v1.5.1]

models:
  cnn: models/cnn.py:build
  mobilenet_v2: models/mobilenet_v2.py:build

exports:
  fp32: {backend: xnnpack}
  fp16: {backend: xnnpack, precision: fp16, models: [cnn]}
  int8: {backend: xnnpack, precision: int8, models: [cnn]}

experiments:
  sme2-on: {preset: linux-arm64, target: qemu}
  sme2-off: {preset: linux-arm64-sme2-off, target: qemu}
  # Milliseconds on real hardware, from runners built from source. Without it they are skipped, at no cost.
  phone-on: {preset: android-arm64-v9a, target: adb, exports: fp32, optional: true}
  phone-off: {preset: android-arm64-v9a-sme2-off, target: adb, exports: fp32, optional: true}
  mac-on: {preset: mac-arm64, target: mac, exports: fp32, optional: true}
  mac-off: {preset: mac-arm64-sme2-off, target: mac, exports: fp32, optional: true}

compare:
  - {baseline: sme2-off, candidate: sme2-on}
  - {baseline: phone-off, candidate: phone-on}
  - {baseline: mac-off, candidate: mac-on}
