# yaml-language-server: $schema=manifest.schema.json
#
# A sentence encoder as transformers has it, and again after following its first two hints.
revisions: [v1.5.1]

models:
  stock: &minilm
    source: models/minilm.py:stock
    weights: hf:sentence-transformers/all-MiniLM-L6-v2
    packages: [transformers]
  mended:
    <<: *minilm
    source: models/minilm.py:mended

exports:
  fp32: {backend: xnnpack}
  int8: {backend: xnnpack, precision: int8-dynamic, models: stock}

experiments:
  sme2-on: {preset: linux-arm64, target: qemu}
  sme2-off: {preset: linux-arm64-sme2-off, target: qemu}
