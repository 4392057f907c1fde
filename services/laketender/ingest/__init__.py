"""Writing rows: creating a table, the write operations, and the streamer."""
