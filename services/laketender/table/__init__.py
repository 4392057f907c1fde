"""A Hudi table as values: its properties, timeline, schema and files."""
