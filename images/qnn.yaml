# Adds to an export image what the libraries of Qualcomm's SDK are linked against. The SDK itself is the user's.
release: bookworm
debs:
  - libc++1
