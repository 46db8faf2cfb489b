# One of Arm's Corstone simulators, which the revision names. glibc 2.41 cannot load the Corstone-300, so it stays
# on this release.
release: bookworm
debs:
  - libatomic1
