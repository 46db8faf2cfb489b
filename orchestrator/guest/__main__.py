"""Runs one guest program where the rest of the package is absent.

Usage: python3 /in/guest MODULE [ARGUMENT...], with a MODULE such as `run.launch`.

This folder is not left on `sys.path`, where its names could hide a library's or the user's.
"""

import runpy
import sys
from types import ModuleType

if __name__ == "__main__":
    folder = sys.path.pop(0)
    for name, path in (("orchestrator", []), ("orchestrator.guest", [folder])):
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = path
    del sys.argv[0]
    runpy.run_module(f"orchestrator.guest.{sys.argv[0]}", run_name="__main__", alter_sys=True)
