"""Programs that run inside containers: `export/` and `backends/`, `build/`, `run/`, and `trace/`, which watches them.

Each reads /in/request.json and writes /out/result.json. The host never imports them, and they never import the host.
A program and the files that it imports are inputs of its step, so a change repeats the steps that use that file.
Write such imports as `from orchestrator.guest... import ...`, which is the form that the host follows.
"""
