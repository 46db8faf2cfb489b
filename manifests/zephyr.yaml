# yaml-language-server: $schema=manifest.schema.json
#
# The example from Zephyr's page on ExecuTorch: five outputs of 4, in int8, from an Ethos-U55 on the Corstone-300.
# The simulator needs Arm's licence accepted: `matrix --i-agree-to-the-contained-eula`. `build` does not.
revisions: [v1.2.0]
pins: {tosa-tools: 2026.2.1, vela: 5.0.0}

models:
  add: {source: models/add.py, inputs: models/add.py}

exports:
  u55: {backend: ethos-u, npu: ethos-u55-128}

experiments:
  corstone-300: {preset: zephyr, board: mps3/corstone300/fvp, target: fvp}
