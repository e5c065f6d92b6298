"""Parquet files, their schemas, and what their raw values mean."""
