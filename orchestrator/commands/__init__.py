"""One module for each command. Each takes what the user typed, and returns what `cli` prints."""
