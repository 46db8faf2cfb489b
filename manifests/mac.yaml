# yaml-language-server: $schema=manifest.schema.json
#
# A release compared with upstream's main, built natively and timed on a Mac: this host, or the one in ORCHESTRATOR_MAC.
revisions: [v1.5.1, main]

models:
  mobilenet_v2: models/mobilenet_v2.py:build

exports:
  fp32: {backend: xnnpack}

experiments:
  sme2-on: {preset: mac-arm64, target: mac, threads: [1, 4]}
  sme2-off: {preset: mac-arm64-sme2-off, target: mac, threads: [1, 4]}

compare:
  - {baseline: sme2-off, candidate: sme2-on}
  - {baseline: v1.5.1, candidate: main}
