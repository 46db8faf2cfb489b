"""Finds or starts a container engine, and runs sealed containers on it."""
