"""Row-wise SQL: parse it, type it, and emit it as Polars or as a database's SQL."""
