"""The export of a model, the eager model's outputs for it, and the user's metric."""
