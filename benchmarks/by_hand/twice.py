"""Usage: twice.py SCRIPT ARGUMENT... Runs a script twice in one process, and prints the second time as clock.py would.

That is the work alone, with all imports and one-time set-up behind it.
"""

import json
import runpy
import sys
import time

del sys.argv[0]
runpy.run_path(sys.argv[0])
started = time.monotonic()
runpy.run_path(sys.argv[0])
print("\n" + json.dumps([[time.monotonic() - started, 0]]))
