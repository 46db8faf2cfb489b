# yaml-language-server: $schema=manifest.schema.json
#
# A custom operator, a pass and a delegate of your own, on our runner and on your own program.
revisions: [v1.5.1]

models:
  model: custom/model.py:build

exports:
  chain:
    backend: [custom/chain.py:ChainPartitioner, xnnpack]
    passes: custom/passes.py:SquareByMultiplying

experiments:
  runner: {preset: linux-arm64, target: qemu, sources: [custom/squash.cpp, custom/chain.cpp]}
  app: {preset: linux-arm64, target: qemu, sources: custom, program: custom/app.cpp}
