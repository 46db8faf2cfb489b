# Debian's essential packages, and the Python that runs the programs of orchestrator/guest.
# Every other image starts from this one. It also runs native runners, for target `container`.
release: bookworm
debs:
  - libstdc++6
  - mawk
  - python3
