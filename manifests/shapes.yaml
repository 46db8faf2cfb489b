# yaml-language-server: $schema=manifest.schema.json
#
# A model with two methods, each checked at several lengths: with its weights in a .ptd, and as a bundled program.
revisions: [v1.5.1]

models:
  tagger:
    source: models/tagger.py:build
    methods: {encode: models/tagger.py:frames}
    dynamic:
      length: {axes: {frames: 0}, max: 64, sizes: [1, 16, 64]}

exports:
  apart: {backend: xnnpack, weights: external}
  bundled: {backend: xnnpack, bundle: true}

experiments:
  arm: {preset: linux-arm64, target: qemu}
