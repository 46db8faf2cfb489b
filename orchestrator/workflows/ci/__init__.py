"""A matrix in CI: held against a baseline, split into shards and joined again."""
