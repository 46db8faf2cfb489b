# Turns a model into a .pte. The revision adds its own executorch and torch to the wheels.
release: bookworm
debs:
  - strace # Sees which of the model's files an export reads.
wheels:
  - uv # Installs the others, and is left out of the finished image.
shared: [mpmath, networkx, sympy, torch]
shared_cuda: [cuda-*, nvidia-*, triton]
without:
  # For other backends, language models and ExecuTorch's own tests.
  - coremltools
  - expecttest
  - hydra-core
  - hypothesis
  - kgb
  - omegaconf
  - parameterized
  - pytorch-tokenizers
  - scikit-learn
imports:
  - executorch.backends.xnnpack.partition.xnnpack_partitioner
  - executorch.backends.xnnpack.quantizer.xnnpack_quantizer
  - executorch.devtools.etrecord
  - executorch.exir
  - torchao.quantization.pt2e.quantize_pt2e
