west-commands:
  - file: scripts/build.py
    commands: [{name: build, class: Build, help: Builds an application}]
