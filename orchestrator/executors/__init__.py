"""Where a job runs: in a container here, natively on a Mac, or on a Dask worker."""
