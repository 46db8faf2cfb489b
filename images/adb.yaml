# The adb client that talks to the user's own adb server.
release: bookworm
debs:
  - adb
