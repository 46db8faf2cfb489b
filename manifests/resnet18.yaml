# yaml-language-server: $schema=manifest.schema.json
#
# A pretrained model from the Hugging Face hub, in fp32 and calibrated int8, with SME2 on and off.
revisions: [v1.5.1]

models:
  resnet18:
    source: models/resnet18.py:build
    weights: hf:timm/resnet18.a1_in1k
    packages: [safetensors]
    inputs: models/resnet18.py:check
    calibration: models/resnet18.py:calibration

exports:
  fp32: {backend: xnnpack}
  int8: {backend: xnnpack, precision: int8}

experiments:
  sme2-on: {preset: linux-arm64, target: qemu}
  sme2-off: {preset: linux-arm64-sme2-off, target: qemu}

compare:
  - {baseline: sme2-off, candidate: sme2-on}
