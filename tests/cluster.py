"""A real Dask scheduler on loopback, and worker processes that each have a store of their own."""

import os
import subprocess
import sys
from contextlib import ExitStack

from tests.servers import free_ports
from tests.support import REPO, eventually

# Not `dask scheduler`, which imports all of the dashboard.
_SCHEDULER = """
import asyncio, sys, distributed
async def main():
    async with distributed.Scheduler(host="127.0.0.1", port=int(sys.argv[1]), dashboard_address="127.0.0.1:0") as it:
        await it.finished()
asyncio.run(main())
"""
_WORKER = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard", "--no-nanny", "--nthreads=1"]


class Cluster(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, (port,) = folder, free_ports(1)
        self.address = f"tcp://127.0.0.1:{port}"
        self.scheduler = self._start("scheduler", ["-c", _SCHEDULER, str(port)], {})

    def workers(self, *names, options=(), **environment):
        command = ["-m", "dask", "worker", self.address, *_WORKER, f"--local-directory={self.folder}", *options]
        started = [self._start(name, [*command, f"--name={name}"], environment) for name in names]
        eventually(lambda: all("Registered to" in (self.folder / f"{name}.log").read_text() for name in names))
        return started

    def _start(self, name, arguments, more):
        own = {"ORCHESTRATOR_HOME": str(self.folder / name), "ORCHESTRATOR_HOST_NAME": name, "PYTHONPATH": str(REPO)}
        quiet = {"DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "false", "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s"}
        log = self.enter_context((self.folder / f"{name}.log").open("w"))
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=self.folder, env=os.environ | own | quiet | more, stdout=log, stderr=log
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process
