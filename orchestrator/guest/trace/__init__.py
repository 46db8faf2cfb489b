"""The watchers that list what a step read, on which its key then depends."""
