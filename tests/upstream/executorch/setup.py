import os
import subprocess

import setuptools
import torch  # noqa: F401 - A build in isolation would not have it.

assert "-DEXECUTORCH_BUILD_QNN=OFF" in os.environ["CMAKE_ARGS"], "here the real build would download Qualcomm's SDK"
subprocess.run(["cmake", "--version"], check=True)
setuptools.setup(packages=["executorch.exir"], package_dir={"": "src"})
