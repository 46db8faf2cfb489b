"""Programs that run inside containers.

Each reads /in/request.json and writes /out/result.json. Its source is an input of its step, so a change
here repeats that step. The host never imports these files, and they never import the host.
"""
