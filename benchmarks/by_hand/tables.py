"""Usage: tables.py PREFIX [REFERENCE PRECISION]. Writes a trace's table, and checks the run's output."""

import sys

import numpy as np
from executorch.devtools import Inspector

Inspector(etdump_path=f"{sys.argv[1]}.etdp").to_dataframe().to_csv(f"{sys.argv[1]}.csv")
if sys.argv[2:]:
    expected = np.fromfile(sys.argv[2], np.float32)
    output = np.fromfile(f"{sys.argv[1]}.output", np.float16 if sys.argv[3] == "fp16" else np.float32)
    assert np.abs(output - expected).max() < 0.2 * np.abs(expected).max()
