"""Checking what was built, and passing it on."""
