"""One thin Dagster asset for each table service."""
