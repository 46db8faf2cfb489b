# A config of export_llm. With no checkpoint or params here, they are made from the model's `weights`.
base:
  model_class: smollm2
model:
  use_kv_cache: true
  enable_dynamic_shape: true # So the prompt goes in at once.
export:
  max_seq_length: 128
  max_context_length: 128
