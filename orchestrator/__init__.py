"""A containerized, reproducible-build orchestrator for ExecuTorch.

The Python API is `orchestrator.workflows`, with the types in `results` and `errors`.
"""

__version__ = "0.1.0"
