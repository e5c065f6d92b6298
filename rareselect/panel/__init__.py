"""Parquet files, schemas, periods and labels."""
