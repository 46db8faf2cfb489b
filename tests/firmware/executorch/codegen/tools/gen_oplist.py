"""Prints a model's operators as C strings, by ExecuTorch's own compiled reader."""

import sys
from pathlib import Path

from executorch.codegen.tools import selective_build

program = selective_build._get_program_from_buffer(Path(sys.argv[1]).read_bytes())
print("".join(f'"{name}\\0"' for name in selective_build._get_program_operators(program)))
