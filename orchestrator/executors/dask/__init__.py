"""`--cluster`: this process keeps the graph, the lock and the results, and Dask workers execute the steps."""
