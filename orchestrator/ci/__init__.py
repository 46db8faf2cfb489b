"""A matrix in CI: compared with a baseline, and split into shards."""
