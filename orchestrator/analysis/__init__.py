"""Pure functions from traces and outputs to tables and verdicts."""
