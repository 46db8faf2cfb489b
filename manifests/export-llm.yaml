# yaml-language-server: $schema=manifest.schema.json
#
# A language model through ExecuTorch's own export_llm. Its export takes a quarter of an hour or more.
revisions: [v1.5.1]

models:
  smollm2:
    source: models/export_llm.yaml
    weights: hf:HuggingFaceTB/SmolLM2-135M-Instruct

exports:
  fp32: {backend: xnnpack}

experiments:
  # Only the experiment for this host's architecture runs. The other is skipped.
  x86-64: &story {preset: linux-x86_64, target: container, optional: true, prompt: Once upon a time, max_new_tokens: 48}
  arm64: {<<: *story, preset: linux-arm64}
