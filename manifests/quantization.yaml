# yaml-language-server: $schema=manifest.schema.json
#
# Which export is best? Size, cost and error side by side, on the model's own data and metric.
revisions: [v1.5.1]

models:
  tagger:
    source: models/tagger.py:build
    calibration: models/tagger.py:calibration # Or files, such as samples/*.npy.
    evaluation: models/tagger.py:evaluation
    metric: models/tagger.py:agreement

exports:
  fp32: {backend: xnnpack}
  int8: {backend: xnnpack, precision: int8}
  per-tensor: {backend: xnnpack, precision: int8, granularity: per-tensor}
  dynamic: {backend: xnnpack, precision: int8-dynamic}
  int4: {backend: xnnpack, precision: int4, group_size: 64}
  mixed: {backend: xnnpack, operators: {linear: int8}, modules: {body.0: int4, head: fp32}}

experiments:
  arm: {preset: linux-arm64, target: qemu}
