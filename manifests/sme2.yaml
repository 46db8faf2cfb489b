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
  # The same Linux runners, timed on an Android phone with no NDK. Without a phone they are skipped.
  # android.yaml and mac.yaml build the platforms' own runners from source, which takes far longer.
  phone-on: {preset: linux-arm64, target: adb, exports: fp32, optional: true}
  phone-off: {preset: linux-arm64-sme2-off, target: adb, exports: fp32, optional: true}

compare:
  - {baseline: sme2-off, candidate: sme2-on}
  - {baseline: phone-off, candidate: phone-on}
