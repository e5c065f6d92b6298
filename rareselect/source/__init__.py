"""Parquet files and frames, their schemas, and what their raw values mean."""
