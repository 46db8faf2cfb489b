# yaml-language-server: $schema=manifest.schema.json
#
# Twelve public models, each from one line. `make zoo` runs them in fp32 and in one int8 form, and prints one table.
# It needs about 8 GB of memory and 30 GB of disk.
revisions: [v1.5.1]

models:
  minilm: hf:sentence-transformers/all-MiniLM-L6-v2
  distilbert-sentiment: hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english
  bert-ner: hf:dslim/bert-base-NER
  roberta: hf:FacebookAI/roberta-base
  t5-encoder: hf:google-t5/t5-small
  resnet18: hf:timm/resnet18.a1_in1k
  resnet50: hf:microsoft/resnet-50
  vit: hf:google/vit-base-patch16-224
  whisper-encoder: hf:openai/whisper-tiny
  wav2vec2: hf:facebook/wav2vec2-base-960h
  distilgpt2: hf:distilbert/distilgpt2
  smollm2: hf:HuggingFaceTB/SmolLM2-135M-Instruct

exports:
  fp32: {backend: xnnpack}
  # Static int8 suits convolutional networks. A transformer's activations have outliers, which need dynamic scales.
  int8: {backend: xnnpack, precision: int8, models: [resnet18, resnet50]}
  int8-dynamic:
    backend: xnnpack
    precision: int8-dynamic
    models: [minilm, distilbert-sentiment, bert-ner, roberta, t5-encoder, vit, whisper-encoder, wav2vec2, distilgpt2, smollm2]

experiments:
  # Only the experiments for this host's architecture run. The others are skipped.
  x86-64: &native
    preset: linux-x86_64
    target: container
    optional: true
    runs: 3
    warmup: 0
    models: [minilm, distilbert-sentiment, bert-ner, roberta, t5-encoder, resnet18, resnet50, vit, whisper-encoder, wav2vec2]
  arm64: {<<: *native, preset: linux-arm64}
  x86-64-prompt: &prompted
    <<: *native
    runs: 1
    prompt: The best way to learn a new language is
    max_new_tokens: 16
    models: [distilgpt2, smollm2]
  arm64-prompt: {<<: *prompted, preset: linux-arm64}
  # Only where emulation takes well under five minutes a cell.
  sme2: {preset: linux-arm64, target: qemu, warmup: 0, models: [minilm, distilbert-sentiment, t5-encoder, resnet18]}
