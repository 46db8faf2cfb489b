"""Remembers each run with the user's own commit and its inputs, and reads the runs back."""
