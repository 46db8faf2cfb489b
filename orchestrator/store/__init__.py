"""Content by hash, records by key, and which commits each holds for."""
