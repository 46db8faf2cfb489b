# yaml-language-server: $schema=manifest.schema.json
#
# A runner with only what its .pte files need, two memory planners, and budgets that keep them small.
revisions: [v1.5.1]

models:
  tagger: models/tagger.py:build

exports:
  delegated: {backend: xnnpack, budgets: {model_size: 150 kB}}
  greedy: {backend: portable, budgets: {planned_memory: 128 KiB}}
  naive: {backend: portable, memory_planner: naive}

experiments:
  whole: {preset: linux-arm64, target: qemu}
  selective: {preset: linux-arm64, target: qemu, exports: delegated, selective: true, budgets: {runner_size: 4 MB}}
