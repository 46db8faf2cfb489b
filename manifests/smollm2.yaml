# yaml-language-server: $schema=manifest.schema.json
#
# A pretrained language model with a KV cache, in fp32 and int4. It needs about 4 GB of memory and 5 GB of disk.
revisions: [v1.5.1]

models:
  smollm2:
    source: models/llama.py:build
    weights: hf:HuggingFaceTB/SmolLM2-135M-Instruct
    packages: [safetensors]

exports:
  fp32: {backend: xnnpack}
  # A model this small loses much to 4 bits.
  int4: {backend: xnnpack, precision: int4, group_size: 32, tolerance: 0.6}

experiments:
  # Only the experiment for this host's architecture runs. The other is skipped.
  x86-64: &chat
    preset: linux-x86_64
    target: container
    optional: true
    runs: 3
    max_new_tokens: 48
    prompt: |
      <|im_start|>user
      What is gravity?<|im_end|>
      <|im_start|>assistant
  arm64: {<<: *chat, preset: linux-arm64}
  # Emulation takes seconds a token.
  sme2-on: &emulated {preset: linux-arm64, target: qemu, exports: int4, prompt: Gravity, max_new_tokens: 2, warmup: 0}
  sme2-off: {<<: *emulated, preset: linux-arm64-sme2-off}

compare:
  - {baseline: sme2-off, candidate: sme2-on}
