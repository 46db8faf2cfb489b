# yaml-language-server: $schema=manifest.schema.json
#
# Which operators does each backend take? These exports need no device. Core ML needs an x86-64 host.
revisions: [v1.4.1, v1.5.1]

models:
  cnn: models/cnn.py:build

exports:
  coreml: {backend: coreml, precision: fp16}
  vulkan: {backend: [vulkan, xnnpack]}
  mps: {backend: mps}
  vgf: {backend: vgf}
  # Download Qualcomm's SDK yourself:
  # qnn: {backend: qnn, precision: int8, soc: SM8750, qnn_sdk: qairt/2.37.0.250724}

experiments:
  new: {target: export, revisions: v1.5.1, exports: [coreml, vulkan, vgf]}
  old: {target: export, revisions: v1.4.1, exports: mps} # The last release that has MPS.
  mac: {preset: mac-arm64-coreml, target: mac, revisions: v1.5.1, exports: coreml, optional: true}
  phone: {preset: android-arm64-vulkan, target: adb, revisions: v1.5.1, exports: vulkan, optional: true}
