"""Phones, boards and Macs: reaching them, asking them about themselves, and starting a runner on them."""
