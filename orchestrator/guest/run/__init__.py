"""The runs: of a runner's processes, of firmware on a simulator, and of Arm's tools."""
