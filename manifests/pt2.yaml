# yaml-language-server: $schema=manifest.schema.json
#
# A model that was saved with torch.export.save, and so needs none of its code. models/save_pt2.py wrote it.
revisions: [v1.5.1]

models:
  mlp: models/mlp.pt2

exports:
  fp32: {backend: xnnpack}

experiments:
  sme2-on: {preset: linux-arm64, target: qemu}
