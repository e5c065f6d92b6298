"""Dask, stores, the memory budget and progress."""
