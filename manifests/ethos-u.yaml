# yaml-language-server: $schema=manifest.schema.json
#
# Which Ethos-U does this model need? Estimates and a check of the numbers, with no simulator and no licence.
revisions: [v1.5.1]

models:
  add: {source: models/add.py, inputs: models/add.py}
  cnn: models/cnn.py:build

exports:
  u55-32: {backend: ethos-u, npu: ethos-u55-32, models: cnn}
  u55-128: {backend: ethos-u, npu: ethos-u55-128}
  u85-256: {backend: ethos-u, npu: ethos-u85-256, memory_mode: Shared_Sram, models: cnn}

experiments:
  estimate: {target: vela}
  reference: {target: tosa-reference}
  advice: {target: mlia, models: cnn, exports: u55-128}

compare:
  - {baseline: u55-32, candidate: u55-128}
  - {baseline: u55-128, candidate: u85-256}
