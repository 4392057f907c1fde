"""Parquet below the level of rows: footers, and files put together from column chunks, new or copied."""
