"""Runs a link command without its options that strip the result. Symbols are what names a runner's kernels.

Usage: link.py COMMAND...
"""

import os
import sys

_STRIPPING = ("-s", "-Wl,-s", "-Wl,--strip-all")

if __name__ == "__main__":
    os.execvp(sys.argv[1], [word for word in sys.argv[1:] if word not in _STRIPPING])
