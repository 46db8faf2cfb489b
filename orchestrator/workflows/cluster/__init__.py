"""`--cluster`: this process keeps the graph, the lock and the results, and Dask's workers execute the steps.

`session` is what runs on a worker, `workers` makes calls to it, `cargo` moves files both ways, `placing` chooses a
worker, and `executor` and `devices` stand where the local executor and links do. `joining` is the way in.
"""
