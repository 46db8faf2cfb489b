"""Runs a plan, and decides each cell's result."""
