"""Readers for ExecuTorch's files. They need neither torch nor executorch."""
