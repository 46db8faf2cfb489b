"""What the user sees: progress while it runs, and the results after."""
