"""Runs the commands that its argument lists, one by one, and prints each one's seconds and peak bytes."""

import json
import os
import subprocess
import sys
import time


def measure(command):
    started, process = time.monotonic(), subprocess.Popen(command, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.monotonic() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


print("\n" + json.dumps([measure(command) for command in json.loads(sys.argv[1])]))
