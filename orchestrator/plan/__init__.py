"""From the manifest and the lock to a graph of nodes. It uses no engine."""
