"""Run tasks on Dask within a memory budget, store files and show progress."""
