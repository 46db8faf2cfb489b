# Turns a model into a .pte with the Python code of a commit's own tree, which is mounted. The commit adds its
# torch and torchao to the wheels.
release: bookworm
debs:
  - strace
wheels:
  - flatbuffers
  - numpy
  - packaging
  - pandas
  - py-cpuinfo
  - pyyaml
  - requests
  - ruamel.yaml
  - tabulate
  - uv
shared: [mpmath, networkx, sympy, torch]
shared_cuda: [cuda-*, nvidia-*, triton]
imports:
  - torchao.quantization.pt2e.quantize_pt2e
